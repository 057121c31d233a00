"""One run of a workflow function from its top."""

from __future__ import annotations

from typing import Any

from .history import History
from .origins import FailureOrigins
from .phase import Phase
from .protocols import Host
from .records import Claim


class Passage:
    """The parts that the scheduler, the steps and the drivers share."""

    __slots__ = ("claim", "history", "host", "origins", "phase", "step", "workers")

    def __init__(self, claim: Claim, host: Host) -> None:
        self.claim = claim
        self.host = host
        self.workers = host.workers_for(claim.definition)
        self.history = History(claim, host)
        self.phase = Phase(claim)
        self.origins = FailureOrigins()
        self.step: Any = None
        """The `step` argument of its workflow function."""
