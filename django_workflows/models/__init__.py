"""The tables, and the state changes that callers ask for."""

from ..status import Status
from .admission import AdmissionCounter, RateMark
from .history import WorkflowEmission, WorkflowEvent, WorkflowStep
from .instance import WorkflowInstance
from .links import ChildLink
from .notices import Notice
from .runner import WorkflowRunner
from .schedule import WorkflowSchedule
from .wakes import Wake

__all__ = [
    "AdmissionCounter",
    "ChildLink",
    "Notice",
    "RateMark",
    "Status",
    "Wake",
    "WorkflowEmission",
    "WorkflowEvent",
    "WorkflowInstance",
    "WorkflowRunner",
    "WorkflowSchedule",
    "WorkflowStep",
]
