"""How the admin words each operation on instances. Each gets a button and a bulk action."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

from ..models import WorkflowInstance
from ..models.operations import APPLIES_TO
from ..status import Status

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Control:
    name: str
    """Also the queryset method that does it."""
    label: StrOrPromise
    bulk_label: StrOrPromise
    done: StrOrPromise
    effect: StrOrPromise
    condition: Callable[[WorkflowInstance], bool] = lambda instance: True
    """False where the operation applies, but would change nothing."""
    permission: str = "change"
    tone: str = ""

    @property
    def asks_first(self) -> bool:
        return self.tone == "danger"

    def applies(self, instance: WorkflowInstance) -> bool:
        return APPLIES_TO[self.name].holds_for(instance) and self.condition(instance)


RETRY = Control(
    "retry_failed_step",
    _("Retry failed step"),
    _("Retry the failed step of selected instances"),
    _("Retried"),
    _("The failed step gets one more attempt. Completed steps are kept."),
    tone="primary",
)
PAUSE = Control(
    "pause",
    _("Pause"),
    _("Pause selected instances"),
    _("Paused"),
    _("A running step finishes, and no other starts. Deadlines keep running."),
)
RESUME = Control(
    "resume",
    _("Resume"),
    _("Resume selected instances"),
    _("Resumed"),
    _("The workflow goes on from where it was paused."),
    tone="primary",
)
CANCEL = Control(
    "cancel",
    _("Cancel"),
    _("Cancel selected instances"),
    _("Cancelled"),
    _(
        "Running steps finish, then the workflow cleans up and undoes its completed steps. "
        "Children that it awaits are cancelled too."
    ),
    lambda each: each.status in (Status.ERRORED, Status.PAUSED) or not each.cancel_requested,
    tone="danger",
)
TERMINATE = Control(
    "terminate",
    _("Terminate"),
    _("Terminate selected instances"),
    _("Terminated"),
    _(
        "The workflow ends at once: nothing is cleaned up or undone, and the result of a running "
        "step is dropped. Children that it awaits are terminated too."
    ),
    tone="danger",
)
RESTART = Control(
    "restart",
    _("Restart"),
    _("Restart selected instances"),
    _("Restarted"),
    _(
        "History and events are erased, and every step runs again, side effects included, with "
        "the same params on the highest version."
    ),
    tone="danger",
)
DELETE = Control(
    "delete",
    _("Delete"),
    _("Delete selected finished instances"),
    _("Deleted"),
    _("History and events are erased for good, and the id becomes free to be started again."),
    permission="delete",
    tone="danger",
)

CONTROLS = {each.name: each for each in (RETRY, RESUME, PAUSE, CANCEL, TERMINATE, RESTART, DELETE)}
