"""The tables, and the state changes that callers ask for."""

from .admission import RateMark, Turnstile
from .history import WorkflowEmission, WorkflowEvent, WorkflowStep
from .instance import WorkflowInstance
from .plumbing import ChildLink, Wake
from .runner import WorkflowRunner
from .schedule import WorkflowSchedule
from .status import Status

__all__ = [
    "ChildLink",
    "RateMark",
    "Status",
    "Turnstile",
    "Wake",
    "WorkflowEmission",
    "WorkflowEvent",
    "WorkflowInstance",
    "WorkflowRunner",
    "WorkflowSchedule",
    "WorkflowStep",
]
