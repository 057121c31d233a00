from django_workflows import workflow
from django_workflows.models import WorkflowInstance
from tests.support.journal import Journal
from tests.support.waiting import eventually

TRACED = "tests.monitoring.traced"


@workflow("telemetry-absent")
def absent(event, step):
    import sys

    return step.do("look", lambda: [name for name in sys.modules if "opentelemetry" in name])


def test_one_trace_runs_from_the_request_through_every_attempt(start_python, start_runner):
    runner = start_runner(modules=[TRACED])
    script = f"import django; django.setup(); import {TRACED}; {TRACED}.request()"
    assert start_python("-c", script).wait() == 0
    eventually(lambda: WorkflowInstance.objects.exclude(completed_at=None).count() == 2, 60)
    runner.terminate()
    assert runner.wait() == 0

    spans = Journal("spans").lines()
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert {(names.get(span["parent_id"]), span["name"]) for span in spans} == {
        (None, "POST /orders"),
        ("POST /orders", "start traced-order"),
        ("start traced-order", "run traced-order"),
        ("run traced-order", "charge"),
        ("charge", "POST /charges"),
        ("run traced-order", "start traced-child"),
        ("start traced-child", "run traced-child"),
        ("run traced-child", "pack"),
    }
    first, second = [span for span in spans if span["name"] == "charge"]
    assert [span["status"]["status_code"] for span in (first, second)] == ["ERROR", "UNSET"]
    assert second["attributes"]["workflow.step.attempt"] == 2
    assert "in charge" in first["events"][0]["attributes"]["exception.stacktrace"]

    points = {each["name"]: each["data"]["data_points"] for each in Journal("metrics").lines()}

    def tally(metric, label):
        return sorted((each["attributes"].get(label, ""), each["value"]) for each in points[metric])

    assert tally("workflow.instances.ended", "workflow.status") == [("complete", 1), ("errored", 1)]
    assert tally("workflow.step.attempts", "error.type") == [
        ("", 1),
        ("ConnectionError", 1),
        ("ZeroDivisionError", 1),
    ]
    passages = [span for span in spans if span["name"].startswith("run ")]
    assert sum(each["count"] for each in points["workflow.queue.delay"]) == len(passages)
    assert sum(each["count"] for each in points["workflow.step.duration"]) == 3


def test_a_project_without_it_never_imports_it(start_runner):
    instance = absent.start()
    assert start_runner("--burst", modules=[__name__]).wait() == 0
    assert instance.result() == []
    assert instance.traceparent is None
