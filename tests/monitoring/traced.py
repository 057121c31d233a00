"""A project that uses OpenTelemetry. Only child processes import it: a provider is for ever."""

import atexit
import json

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from django_workflows import Retries, current_tx, workflow
from tests.support.journal import Journal


class ToJournal(SpanProcessor):
    def on_end(self, span):
        Journal("spans").record(json.loads(span.to_json()))


trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(ToJournal())
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
tracer = trace.get_tracer(__name__)


@atexit.register
def export_metrics():
    if data := reader.get_metrics_data():
        for metric in json.loads(data.to_json())["resource_metrics"][0]["scope_metrics"][0][
            "metrics"
        ]:
            Journal("metrics").record(metric)


def charge():
    with tracer.start_as_current_span("POST /charges"):
        if current_tx().attempt == 1:
            raise ConnectionError("refused")


@workflow("traced-child")
async def child(event, step):
    await step.do("pack", divmod, 1, 0)


@workflow("traced-order")
def order(event, step):
    step.all("pay", lambda: step.do("charge", charge, retries=Retries(1, "50 ms"), timeout="1 min"))
    step.start("ship", child)


def request():
    with tracer.start_as_current_span("POST /orders"):
        order.start(id="7")
