import logging

import pytest

from django_workflows import Retries, WorkflowLogFilter, workflow
from django_workflows.testing import Harness

pytestmark = pytest.mark.django_db
logger = logging.getLogger(__name__)


def fail():
    raise ConnectionError("refused")


@workflow("logging-failures")
def failures(event, step):
    match event.payload:
        case "step":
            step.do("call", fail, retries=Retries(2, "1 s"))
        case "nested":
            step.do("outer", lambda: step.do("call", fail))
        case "branch":
            step.all("both", lambda: step.do("call", fail), lambda: step.sleep("rest", "1 s"))
        case "child":
            step.invoke("child", failures, "step")
        case "caught":
            try:
                step.do("call", fail)
            except ConnectionError:
                step.sleep("rest", "1 s")
        case "consuming":
            step.wait_for_event("wait", type="go", on_consume=lambda received: fail())
        case "timeout":
            step.wait_for_event("wait", type="never", timeout="1 s")
        case "bug":
            step.sleep("rest", "1 s")
            fail()


@workflow("logging-chatty")
def chatty(event, step):
    logger.warning("before")
    step.do("speak", logger.warning, "inside")
    step.sleep("rest", "1 s")
    logger.warning("after")


@pytest.mark.parametrize(
    "kind", ["step", "nested", "branch", "child", "caught", "consuming", "timeout", "bug"]
)
def test_a_failure_is_logged_once_with_its_traceback(caplog, kind):
    with Harness() as harness:
        failures.start(kind).send_event("go")
        harness.advance("1 min")
    (record,) = [each for each in caplog.records if each.exc_info or each.levelname == "ERROR"]
    assert (record.levelname, record.workflow) == ("ERROR", "logging-failures")
    assert record.exc_info[2] is not None


def test_a_record_names_its_workflow_instance_and_step(caplog, workflow_harness):
    failures.start("step", id="100%s")
    workflow_harness.advance("1 min")
    assert [(r.levelname, r.instance_id, r.step) for r in caplog.records] == [
        ("WARNING", "100%s", "do:call"),
        ("WARNING", "100%s", "do:call"),
        ("ERROR", "100%s", "do:call"),
        ("WARNING", "100%s", None),
    ]


@pytest.mark.parametrize("skip_replay", [True, False])
def test_the_filter_labels_users_records(caplog, skip_replay):
    logger.addFilter(labeller := WorkflowLogFilter(skip_replay))
    try:
        with Harness() as harness:
            chatty.start(id="a")
            harness.advance("1 min")
        logger.warning("outside")
    finally:
        logger.removeFilter(labeller)
    seen = [(r.message, r.workflow, r.instance_id, r.step) for r in caplog.records]
    assert list(dict.fromkeys(seen)) == [
        ("before", "logging-chatty", "a", None),
        ("inside", "logging-chatty", "a", "do:speak"),
        ("after", "logging-chatty", "a", None),
        ("outside", None, None, None),
    ]
    assert (len(seen) == 4) is skip_replay
