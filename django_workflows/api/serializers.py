"""The JSON that clients send and get. Each class's name is part of the OpenAPI schema."""

from __future__ import annotations

from functools import cache
from typing import Any, Self

from rest_framework import serializers
from rest_framework.serializers import (
    BooleanField,
    CharField,
    DictField,
    IntegerField,
    ListField,
)

from ..models import WorkflowInstance
from ..monitoring.snapshot import Snapshot
from ..status import CALLBACK_KINDS, StepStatus
from .fields import (
    InstanceStatus,
    Instant,
    Label,
    LeftOutIfNone,
    OptionalValue,
    Params,
    Value,
    Verbatim,
)

MAX_BATCH = 100
_MAX_DELAY_MS = 30 * 24 * 60 * 60 * 1000
_MAX_ROW_ID = 2**63 - 1


class Serializer(serializers.Serializer[Any]):
    # Building a serializer copies all its fields, which costs more than using it. These calls
    # keep no state in it, so one of each class serves every request.
    @classmethod
    @cache
    def _shared(cls) -> Self:
        return cls()

    @classmethod
    def read(cls, data: Any) -> dict[str, Any]:
        """Validate a body or a query. No body at all counts as `{}`."""
        values: dict[str, Any] = cls._shared().run_validation({} if data is None else data)
        return values

    @classmethod
    def show(cls, instance: Any) -> dict[str, Any]:
        return cls._shared().to_representation(instance)


# What clients send.


class Body(Serializer):
    def to_internal_value(self, data: Any) -> Any:
        # Ignoring a misspelt key would silently drop the caller's data.
        if isinstance(data, dict) and (unknown := [key for key in data if key not in self.fields]):
            message = f"Unknown key. The keys here are: {', '.join(self.fields)}."
            raise serializers.ValidationError({key: [message] for key in unknown[:20]})
        return super().to_internal_value(data)


class Create(Body):
    id = Verbatim(required=False, allow_null=True)
    params = Params(required=False)


class BatchEntry(Create):
    id = Verbatim()


class Batch(Body):
    instances = serializers.ListSerializer[Any](child=BatchEntry(), max_length=MAX_BATCH)


class SendEvent(Body):
    type = Label("event type")
    id = Label("event id", required=False, allow_null=True)
    key = Label("event key", required=False, allow_null=True)
    payload = Value(required=False)


class RetryFailedStep(Body):
    delayMs = IntegerField(default=0, min_value=0, max_value=_MAX_DELAY_MS)


class IfMissing(Body):
    params = Params(required=False)


class StatusCondition(Body):
    def get_fields(self) -> dict[str, Any]:
        return {"in": ListField(child=InstanceStatus())}


class GenerationCondition(Body):
    equals = IntegerField(min_value=0)


class Precondition(Body):
    status = StatusCondition()
    runGeneration = GenerationCondition(required=False)


class IfPresent(Body):
    precondition = Precondition()


class RestartOrCreate(Body):
    create = IfMissing()  # type: ignore[assignment]
    restart = IfPresent()


class HistoryQuery(Serializer):
    cursor = Verbatim(required=False, help_text="The `nextCursor` of the page before.")


class ListQuery(HistoryQuery):
    status = InstanceStatus(required=False)
    pageSize = IntegerField(default=25, min_value=1, max_value=100)


class EmissionsQuery(Serializer):
    once = BooleanField(default=False, help_text="End after the stored emissions.")
    after = IntegerField(
        default=0, min_value=0, max_value=_MAX_ROW_ID, help_text="The last `id` already received."
    )


# What clients get.


class Failure(LeftOutIfNone, Serializer):
    name = CharField()
    message = CharField()


class Progress(Serializer):
    status = InstanceStatus()
    runGeneration = IntegerField(source="run_generation")


class Details(Progress):
    error = Failure(required=False)
    output = OptionalValue(source="output_json", required=False)


class Receipt(Serializer):
    """An instance, for a caller who may not read it."""

    id = CharField(source="instance_id")
    details = Progress(source="*")


class Instance(Serializer):
    id = CharField(source="instance_id")
    details = Details(source="*")


class ListedInstance(Instance):
    params = Value(source="params_json")
    createdAt = Instant(source="created_at")
    updatedAt = Instant(source="updated_at")


class CurrentStep(Serializer):
    stepKey = CharField(source="key")
    parentStepKey = CharField(source="parts.parent", allow_null=True)
    depth = IntegerField(source="parts.depth")
    name = CharField(source="parts.name")
    type = CharField(source="parts.kind")
    status = CharField(help_text="running, waiting, completed, errored or abandoned.")
    attempts = IntegerField(help_text="Those that have ended.")
    maxAttempts = IntegerField(source="max_attempts", allow_null=True)
    timeoutMs = IntegerField(source="timeout_ms", allow_null=True)
    nextRetryAt = Instant(source="wake_at", allow_null=True)
    wakeAt = Instant(source="wake_at", allow_null=True)
    waitEventType = CharField(source="event_type", allow_null=True)
    error = Failure(required=False)

    def to_representation(self, instance: Any) -> dict[str, Any]:
        shown = super().to_representation(instance)
        # One column holds both a callback's next attempt and a wait's deadline.
        is_callback = instance.kind in CALLBACK_KINDS
        if is_callback:
            shown["wakeAt"] = None
        if not is_callback or instance.status != StepStatus.WAITING:
            shown["nextRetryAt"] = None
        return shown


class Step(CurrentStep):
    id = CharField()
    result = Value(source="result_json")
    createdAt = Instant(source="created_at")
    updatedAt = Instant(source="updated_at")


class Event(Serializer):
    id = CharField()
    type = CharField()
    payload = Value(source="payload_json")
    createdAt = Instant(source="created_at")
    deliveredAt = Instant(source="delivered_at", allow_null=True)
    consumedByStepKey = CharField(source="consumed_by", allow_null=True)


class Emission(Serializer):
    id = CharField()
    stepKey = CharField(source="step_key")
    epoch = CharField(source="attempt", help_text="The attempt.")
    sequence = IntegerField()
    actor = CharField(default="user")
    payload = Value(source="payload_json")
    createdAt = Instant(source="created_at")


class Meta(Serializer):
    workflowName = CharField(source="workflow_name")
    version = IntegerField()
    runGeneration = IntegerField(source="run_generation")
    params = Value(source="params_json")
    state = Value(source="state_json")
    createdAt = Instant(source="created_at")
    updatedAt = Instant(source="updated_at")
    startedAt = Instant(source="started_at", allow_null=True)
    completedAt = Instant(source="completed_at", allow_null=True)
    currentStep = CurrentStep(required=False)


class InstanceWithMeta(Instance):
    meta = Meta(source="*")


def show_in_full(instance: WorkflowInstance, snapshot: Snapshot) -> dict[str, Any]:
    shown = InstanceWithMeta.show(instance)
    if position := snapshot.position(instance):
        shown["meta"]["currentStep"] = CurrentStep.show(position.step)
    return shown


class InstancePage(Serializer):
    instances = ListedInstance(many=True)
    nextCursor = CharField(required=False)
    hasNextPage = BooleanField()


class HistoryPage(Serializer):
    steps = Step(many=True)
    events = Event(many=True)
    emissions = Emission(many=True)
    nextCursor = CharField(required=False)


class Retry(Serializer):
    stepKey = CharField(source="step.key")
    attempts = IntegerField(source="step.attempts")
    maxAttempts = IntegerField(source="step.max_attempts", allow_null=True)
    scheduledAt = Instant()


# The views put the rest together by hand. These describe it for the OpenAPI schema.


class Summary(Serializer):
    name = CharField()
    versions = ListField(child=IntegerField())
    paramsSchema = DictField(required=False, help_text="JSON Schema of the highest version.")


class Catalogue(Serializer):
    workflows = Summary(many=True)


class NewInstances(Serializer):
    instances = Instance(many=True)


class Accepted(Serializer):
    accepted = BooleanField()


class Ok(Serializer):
    ok = BooleanField()


class Retried(Accepted):
    instance = Instance()
    retry = Retry(required=False)


class RestartedOrCreated(Instance):
    action = CharField(help_text="created, restarted or unchanged.")
    previousStatus = InstanceStatus(required=False)
    observedStatus = InstanceStatus(required=False)


class Issue(Serializer):
    path = CharField()
    message = CharField()


class Error(Serializer):
    message = CharField()
    code = CharField()
    issues = Issue(many=True, required=False)
