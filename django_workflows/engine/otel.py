"""Spans and metrics. An instance's row keeps the span of its start, the parent of its passages."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..status import Status
from .changes import Ending, Finish, Suspend
from .passage import Passage
from .records import COMPLETED
from .scope import Attempt

_W3C = TraceContextTextMapPropagator()


class Telemetry:
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("django_workflows")
        meter = metrics.get_meter("django_workflows")
        self._ended = meter.create_counter(
            "workflow.instances.ended", "{instance}", "Instances that a runner saw to their end."
        )
        self._attempts = meter.create_counter(
            "workflow.step.attempts", "{attempt}", "Attempts of steps, by outcome."
        )
        self._duration = meter.create_histogram(
            "workflow.step.duration",
            "ms",
            "From the start of an attempt until it is recorded.",
        )
        self._delay = meter.create_histogram(
            "workflow.queue.delay",
            "ms",
            "From when an instance was due until its passage began.",
        )
        self._has_provider = False

    def has_provider(self) -> bool:
        """Other packages import the API too. Without a provider, all this would go nowhere."""
        self._has_provider = self._has_provider or not (
            isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
            and type(metrics.get_meter_provider()).__name__ == "_ProxyMeterProvider"
        )
        return self._has_provider

    @contextmanager
    def starting(self, name: str) -> Iterator[str | None]:
        """Gives the `traceparent` to store."""
        with self._span(f"start {name}", None, SpanKind.PRODUCER, {"workflow.name": name}):
            carrier: dict[str, str] = {}
            _W3C.inject(carrier)
            yield carrier.get("traceparent")

    async def passage(self, passage: Passage, run: Awaitable[Ending | None]) -> Ending | None:
        claim, name = passage.claim, passage.claim.definition.name
        labels = {"workflow.name": name, "workflow.queue": claim.definition.queue}
        if claim.due_at is not None:
            self._delay.record(1000 * max(passage.host.now() - claim.due_at, 0), labels)
        parent = _W3C.extract({"traceparent": claim.traceparent or ""})
        facts = labels | {"workflow.instance_id": claim.instance_id}
        with self._span(f"run {name}", parent, SpanKind.CONSUMER, facts) as span:
            ending = await run
            status = Status.WAITING if isinstance(ending, Suspend) else Status.ACTIVE
            if isinstance(ending, Finish):
                status = Status(ending.status)
                if status == Status.ERRORED:
                    labels["error.type"] = ending.error_name or ""
                    span.set_status(StatusCode.ERROR, ending.error_name)
                self._ended.add(1, labels | {"workflow.status": status.value})
            span.set_attribute("workflow.status", status.value)
            return ending

    async def attempt(self, name: str, attempt: Attempt, run: Awaitable[None]) -> None:
        claim, record = attempt.passage.claim, attempt.record
        # No step name among a metric's labels: users build names from ids.
        labels = {"workflow.name": claim.definition.name}
        facts = {
            "workflow.instance_id": claim.instance_id,
            "workflow.step.key": record.key,
            "workflow.step.attempt": attempt.number,
        }
        began, earlier_failures = monotonic(), record.failures_json
        with self._span(name, None, SpanKind.INTERNAL, labels | facts) as span:
            await run
            if record.status == COMPLETED:
                labels["workflow.step.outcome"] = "completed"
            elif record.failures_json and record.failures_json != earlier_failures:
                failure = json.loads(record.failures_json)[-1]
                labels |= {"workflow.step.outcome": "failed", "error.type": failure["name"]}
                _note_failure(span, failure)
            else:
                return
        self._attempts.add(1, labels)
        self._duration.record(1000 * (monotonic() - began), labels)

    def _span(
        self, name: str, parent: Context | None, kind: SpanKind, attributes: dict[str, Any]
    ) -> AbstractContextManager[Span]:
        return self._tracer.start_as_current_span(name, parent, kind, attributes)


def _note_failure(span: Span, failure: dict[str, Any]) -> None:
    span.set_status(StatusCode.ERROR, failure["name"])
    details = {"type": "class", "message": "message", "stacktrace": "traceback"}
    span.add_event(
        "exception", {f"exception.{name}": failure[key] for name, key in details.items()}
    )
