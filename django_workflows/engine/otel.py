"""Spans and metrics. An instance's row keeps the span of its start, the parent of its passages."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .records import COMPLETED, Row
from .scope import Attempt, current_scope

if TYPE_CHECKING:
    from .passage import Passage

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
        scope = current_scope.get()
        parent = _within(scope.passage) if scope else None
        with self._span(f"start {name}", parent, SpanKind.PRODUCER, {"workflow.name": name}):
            carrier: dict[str, str] = {}
            _W3C.inject(carrier)
            yield carrier.get("traceparent")

    async def passage(self, passage: Passage, run: Callable[[Passage], Awaitable[Row]]) -> Row:
        claim, name = passage.claim, passage.claim.definition.name
        labels = {"workflow.name": name, "workflow.queue": claim.definition.queue}
        if claim.due_at is not None:
            self._delay.record(1000 * max(passage.host.now() - claim.due_at, 0), labels)
        parent = _W3C.extract({"traceparent": claim.traceparent or ""})
        facts = labels | {"workflow.instance_id": claim.instance_id}
        with self._span(f"run {name}", parent, SpanKind.CONSUMER, facts) as span:
            passage.span = span
            update = await run(passage)
            status = update.get("status")
            span.set_attribute("workflow.status", status or "active")
            if status == "errored":
                labels["error.type"] = update["error_name"]
                span.set_status(StatusCode.ERROR, update["error_name"])
            if status not in (None, "waiting"):
                self._ended.add(1, labels | {"workflow.status": update["status"]})
            return update

    async def attempt(self, attempt: Attempt, run: Callable[[Attempt], Awaitable[Any]]) -> Any:
        claim, record = attempt.passage.claim, attempt.record
        # No step name among a metric's labels: users build names from ids.
        labels = {"workflow.name": claim.definition.name}
        facts = {
            "workflow.instance_id": claim.instance_id,
            "workflow.step.key": record.key,
            "workflow.step.attempt": attempt.number,
        }
        began, earlier_failures = monotonic(), record.failures_json
        parent = _within(attempt.passage)
        with self._span(attempt.work.name, parent, SpanKind.INTERNAL, labels | facts) as span:
            value = await run(attempt)
            if record.status == COMPLETED:
                labels["workflow.step.outcome"] = "completed"
            elif record.failures_json and record.failures_json != earlier_failures:
                failure = json.loads(record.failures_json)[-1]
                labels |= {"workflow.step.outcome": "failed", "error.type": failure["name"]}
                _note_failure(span, failure)
            else:
                return value
        self._attempts.add(1, labels)
        self._duration.record(1000 * (monotonic() - began), labels)
        return value

    def _span(
        self, name: str, parent: Context | None, kind: SpanKind, attributes: dict[str, Any]
    ) -> AbstractContextManager[Span]:
        return self._tracer.start_as_current_span(name, parent, kind, attributes)


def _within(passage: Passage) -> Context | None:
    """The parent for a span. A branch on a thread of its own has no current one."""
    if passage.span is None or trace.get_current_span().get_span_context().is_valid:
        return None
    return trace.set_span_in_context(passage.span)


def _note_failure(span: Span, failure: dict[str, Any]) -> None:
    span.set_status(StatusCode.ERROR, failure["name"])
    details = {"type": "class", "message": "message", "stacktrace": "traceback"}
    span.add_event(
        "exception", {f"exception.{name}": failure[key] for name, key in details.items()}
    )
