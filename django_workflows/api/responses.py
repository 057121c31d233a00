"""What clients get."""

from __future__ import annotations

from typing import Any

from rest_framework.serializers import (
    BooleanField,
    CharField,
    DictField,
    IntegerField,
    ListField,
)

from .fields import InstanceStatus, Instant, LeftOutIfNone, OptionalValue, Value
from .shapes import Shape


class Failure(LeftOutIfNone, Shape):
    name = CharField()
    message = CharField()


class Progress(Shape):
    status = InstanceStatus()
    runGeneration = IntegerField(source="run_generation")


class Details(Progress):
    error = Failure(required=False)
    output = OptionalValue(source="output_json", required=False)


class Receipt(Shape):
    """An instance, for a caller who may not read it."""

    id = CharField(source="instance_id")
    details = Progress(source="*")


class Instance(Shape):
    id = CharField(source="instance_id")
    details = Details(source="*")


class ListedInstance(Instance):
    params = Value(source="params_json")
    createdAt = Instant(source="created_at")
    updatedAt = Instant(source="updated_at")


class CurrentStep(Shape):
    stepKey = CharField(source="key")
    parentStepKey = CharField(source="parts.parent", allow_null=True)
    depth = IntegerField(source="parts.depth")
    name = CharField(source="parts.name")
    type = CharField(source="parts.kind")
    status = CharField(help_text="waiting, completed, errored or abandoned.")
    attempts = IntegerField()
    maxAttempts = IntegerField(source="max_attempts", allow_null=True)
    timeoutMs = IntegerField(source="timeout_ms", allow_null=True)
    nextRetryAt = Instant(source="wake_at", allow_null=True)
    wakeAt = Instant(source="wake_at", allow_null=True)
    waitEventType = CharField(source="event_type", allow_null=True)
    error = Failure(required=False)

    def to_representation(self, instance: Any) -> dict[str, Any]:
        shown = super().to_representation(instance)
        # One column holds both a callback's next attempt and a wait's deadline.
        is_callback = instance.max_attempts is not None
        if is_callback:
            shown["wakeAt"] = None
        if not is_callback or instance.status != "waiting":
            shown["nextRetryAt"] = None
        return shown


class Step(CurrentStep):
    id = CharField()
    result = Value(source="result_json")
    createdAt = Instant(source="created_at")
    updatedAt = Instant(source="updated_at")


class Event(Shape):
    id = CharField()
    type = CharField()
    payload = Value(source="payload_json")
    createdAt = Instant(source="created_at")
    deliveredAt = Instant(source="delivered_at", allow_null=True)
    consumedByStepKey = CharField(source="consumed_by", allow_null=True)


class Emission(Shape):
    id = CharField()
    stepKey = CharField(source="step_key")
    epoch = CharField(source="attempt", help_text="The attempt.")
    sequence = IntegerField()
    actor = CharField(default="user")
    payload = Value(source="payload_json")
    createdAt = Instant(source="created_at")


class Meta(Shape):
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


class InstancePage(Shape):
    instances = ListedInstance(many=True)
    nextCursor = CharField(required=False)
    hasNextPage = BooleanField()


class HistoryPage(Shape):
    steps = Step(many=True)
    events = Event(many=True)
    emissions = Emission(many=True)
    nextCursor = CharField(required=False)


class Retry(Shape):
    stepKey = CharField(source="step.key")
    attempts = IntegerField(source="step.attempts")
    maxAttempts = IntegerField(source="step.max_attempts", allow_null=True)
    scheduledAt = Instant()


# The views put the rest together by hand. These describe it for the OpenAPI schema.


class Summary(Shape):
    name = CharField()
    versions = ListField(child=IntegerField())
    paramsSchema = DictField(required=False, help_text="JSON Schema of the highest version.")


class Catalogue(Shape):
    workflows = Summary(many=True)


class NewInstances(Shape):
    instances = Instance(many=True)


class Accepted(Shape):
    accepted = BooleanField()


class Ok(Shape):
    ok = BooleanField()


class Retried(Accepted):
    instance = Instance()
    retry = Retry(required=False)


class RestartedOrCreated(Instance):
    action = CharField(help_text="created, restarted or unchanged.")
    previousStatus = InstanceStatus(required=False)
    observedStatus = InstanceStatus(required=False)


class Issue(Shape):
    path = CharField()
    message = CharField()


class Error(Shape):
    message = CharField()
    code = CharField()
    issues = Issue(many=True, required=False)
