"""A defined workflow, and the calls that start and find its instances."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from django.utils.functional import SimpleLazyObject

from ..async_methods import async_method
from ..errors import (
    InstanceNotFound,
    InvalidInput,
    InvalidParams,
    Issue,
    UnstorableValue,
    ValidationFailed,
)
from ..registry import Definition, Draft, registry
from ..values.durations import Duration
from ..values.names import clean_instance_id

if TYPE_CHECKING:
    from ..models import WorkflowInstance, lifecycle
else:
    # A workflow may be defined before Django has loaded its apps, and so before models exist.
    lifecycle = SimpleLazyObject(lambda: import_module("django_workflows.models.lifecycle"))

P = TypeVar("P")
R_co = TypeVar("R_co", covariant=True)

_MAX_ISSUES = 100


class BatchEntry(TypedDict):
    id: NotRequired[object]
    params: NotRequired[Any]
    delay: NotRequired[Duration | None]
    priority: NotRequired[int | None]


@dataclass(frozen=True)
class RestartOrCreateResult:
    action: Literal["created", "restarted", "unchanged"]
    instance: WorkflowInstance
    previous_status: str | None = None
    """The status that an existing instance was found in."""


class Workflow(Generic[P, R_co]):
    """One version of a workflow. Its writes join the caller's transaction."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.name = definition.name
        self.version = definition.version

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r} version {self.version}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workflow) and other.definition is self.definition

    def __hash__(self) -> int:
        return hash(self.definition)

    def start(
        self,
        params: P | Mapping[str, Any] | None = None,
        *,
        id: object = None,
        delay: Duration | None = None,
        priority: int | None = None,
    ) -> WorkflowInstance:
        """Start an instance, or give the one that already has this id."""
        try:
            draft = self.definition.draft(params, id, delay, priority)
        except (InvalidParams, UnstorableValue):
            # A repeat ignores its params, even bad ones.
            if id is None or not (existing := lifecycle.find(self.name, clean_instance_id(id))):
                raise
            return existing
        while not (created := lifecycle.create(self.definition, [draft])):
            if existing := lifecycle.find(self.name, draft.instance_id):
                return existing
        return created[0]

    def start_batch(self, entries: Iterable[Mapping[str, Any]]) -> list[WorkflowInstance]:
        """Start many at once, or none if an entry is invalid. Gives only the new instances."""
        return lifecycle.create(self.definition, self._drafts(entries))

    def _drafts(self, entries: Iterable[Mapping[str, Any]]) -> list[Draft]:
        drafts: list[Draft] = []
        refusal: ValidationFailed | None = None
        for position, entry in enumerate(entries):
            if not isinstance(entry, Mapping) or entry.keys() - BatchEntry.__annotations__:
                raise InvalidInput(
                    f"Entry {position} of the batch must be a dict such as "
                    "{'id': ..., 'params': ...}, with no other keys but 'delay' and 'priority'."
                )
            try:
                drafts.append(self.definition.draft(**{"params": None, **entry}))
            except ValidationFailed as error:
                refusal = refusal or type(error)(f"Entry {position} of the batch: {error}")
                refusal.issues += [_within(position, issue) for issue in error.issues]
                if len(refusal.issues) >= _MAX_ISSUES:
                    break
            except InvalidInput as error:
                raise type(error)(f"Entry {position} of the batch: {error}") from None
        if refusal is not None:
            raise refusal
        return drafts

    def get(self, id: object) -> WorkflowInstance:
        instance_id = clean_instance_id(id)
        if instance := lifecycle.find(self.name, instance_id):
            return instance
        raise InstanceNotFound.of(self.name, instance_id)

    def send_event(
        self,
        id: object,
        type: str,
        payload: Any = None,
        *,
        key: object = None,
        event_id: object = None,
    ) -> None:
        """Buffer an event for that instance's waits. A repeated `event_id` is a no-op."""
        lifecycle.send_event(self.name, clean_instance_id(id), type, payload, key, event_id)

    def restart_or_create(
        self,
        id: object,
        params: P | Mapping[str, Any] | None = None,
        *,
        if_status: str | Collection[str],
        if_generation: int | None = None,
    ) -> RestartOrCreateResult:
        """Start the instance, or restart it if it exists and meets the conditions."""
        outcome = lifecycle.restart_or_create(
            self.definition, clean_instance_id(id), params, if_status, if_generation
        )
        return RestartOrCreateResult(*outcome)

    astart = async_method(start)
    astart_batch = async_method(start_batch)
    aget = async_method(get)
    asend_event = async_method(send_event)
    arestart_or_create = async_method(restart_or_create)


def get_workflow(name: str, version: int | None = None) -> Workflow[Any, Any]:
    """The workflow with this name: that version, or the highest."""
    return Workflow(registry.get(name, version))


def _within(position: int, issue: Issue) -> Issue:
    path = f"{position}.params.{issue['path']}".removesuffix(".")
    return Issue(path=path, message=issue["message"])
