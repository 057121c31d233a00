"""What a measurement needs of a workflow system. Each module here has one `Driver`."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol

from django.db import connection

from ..job import Job, Outcome

Settings = dict[str, Any]


class System(Protocol):
    def install(self) -> None:
        """Create the system's tables and connect its client."""

    def worker_arguments(self) -> list[str]:
        """What to pass to `python` to run one worker process."""

    def start(self, job: Job) -> None: ...

    def start_batch(self, jobs: Sequence[Job]) -> None: ...

    def send(self, job: Job, payload: Any) -> None: ...

    def count_started(self) -> int: ...

    def count_finished(self) -> int:
        """Workflows that have ended, well or badly."""

    def count_steps(self) -> int: ...

    def outcomes(self) -> list[Outcome]:
        """The stored output of each workflow that succeeded."""


def load(name: str, settings: Settings) -> Any:
    return import_module(f"{__name__}.{name}").Driver(**settings)


def count(rows: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {rows}")
        return int(cursor.fetchone()[0])
