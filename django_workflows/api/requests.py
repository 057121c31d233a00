"""What clients send."""

from __future__ import annotations

from typing import Any

from rest_framework import serializers

from .fields import InstanceStatus, Label, Params, Value, Verbatim
from .shapes import Shape

MAX_BATCH = 100
_MAX_DELAY_MS = 30 * 24 * 60 * 60 * 1000
_MAX_ROW_ID = 2**63 - 1


class Body(Shape):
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
    delayMs = serializers.IntegerField(default=0, min_value=0, max_value=_MAX_DELAY_MS)


class IfMissing(Body):
    params = Params(required=False)


class StatusCondition(Body):
    def get_fields(self) -> dict[str, Any]:
        return {"in": serializers.ListField(child=InstanceStatus())}


class GenerationCondition(Body):
    equals = serializers.IntegerField(min_value=0)


class Precondition(Body):
    status = StatusCondition()
    runGeneration = GenerationCondition(required=False)


class IfPresent(Body):
    precondition = Precondition()


class RestartOrCreate(Body):
    create = IfMissing()  # type: ignore[assignment]
    restart = IfPresent()


class HistoryQuery(Shape):
    cursor = Verbatim(required=False, help_text="The `nextCursor` of the page before.")


class ListQuery(HistoryQuery):
    status = InstanceStatus(required=False)
    pageSize = serializers.IntegerField(default=25, min_value=1, max_value=100)


class EmissionsQuery(Shape):
    once = serializers.BooleanField(default=False, help_text="End after the stored emissions.")
    after = serializers.IntegerField(
        default=0, min_value=0, max_value=_MAX_ROW_ID, help_text="The last `id` already received."
    )
