import asyncio
import logging
import re
import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from django_workflows import Retries, current_tx, workflow
from tests.support.probes import Declined, Flaky, assert_errored, fresh, history, write, written
from tests.testapp.models import Entry


class Picky(Declined):
    def __init__(self, *, code, total):
        super().__init__(f"code {code}")
        self.code, self.total = code, total


@dataclass
class Parcel:
    weight: int


def local_error():
    class Local(Declined):
        pass

    return Local("local")


def caught_in_each_passage(define, error):
    caught = []

    @define
    async def flow(event, step):
        try:
            await step.do("work", Flaky(error=error))
        except Exception as replayed:
            caught.append(replayed)
        await step.sleep("nap", "1 s")

    flow.start().result()
    assert len(caught) == 2
    return caught


@pytest.mark.parametrize(
    "error",
    [
        Picky(code=51, total=Decimal("9.90")),
        KeyError("sku"),
        FileNotFoundError(2, "No such file", "a.csv"),
        Entry.DoesNotExist("gone"),
        ValidationError({"total": ["Too much."]}),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_is_the_same_on_every_passage(define, workflow_harness, error):
    for each in caught_in_each_passage(define, error):
        assert (type(each), each.args, str(each)) == (type(error), error.args, str(error))
        assert vars(error).items() <= vars(each).items()


def test_a_class_that_cannot_be_found_becomes_its_base_from_the_first(define, workflow_harness):
    caught = caught_in_each_passage(define, local_error())
    assert [(type(each), each.args) for each in caught] == [(Declined, ("local",))] * 2


def test_stop_iteration_from_a_callback_is_an_ordinary_failure(workflow_harness):
    @workflow("exhausted")
    def plain(event, step):
        try:
            step.do("work", next, iter(()))
        except StopIteration:
            return "caught"

    @workflow("exhausted-async")
    async def asynchronous(event, step):
        await step.do("work", next, iter(()))

    assert plain.start().result() == "caught"
    instance = asynchronous.start()
    workflow_harness.run_until_idle()
    assert (fresh(instance).status, history(instance)) == ("errored", {"do:work": "errored"})


def test_a_cancelled_error_from_a_callback_is_an_ordinary_failure(workflow_harness):
    callback = Flaky(1, asyncio.CancelledError())

    async def call():
        return callback()

    @workflow("self-cancelled")
    async def flow(event, step):
        return await step.do("work", call, retries=Retries(1, "0 s"))

    assert flow.start().result() == 2


def frames(traceback):
    return re.findall(r'File ".*/(\w+)\.py", line \d+, in (\S+)', traceback)


def decline():
    try:
        {}["card"]
    except KeyError as error:
        raise Declined("no card") from error


@pytest.mark.parametrize(
    "call",
    [
        lambda step: step.do("work", decline),
        lambda step: step.do("work", decline, timeout="1 min"),
        lambda step: step.atomic("work", decline, timeout="1 min"),
        lambda step: step.do("work", lambda: current_tx().mutate(decline)),
    ],
)
def test_a_steps_traceback_holds_only_the_users_frames(run, caplog, call):
    @run
    async def instance(event, step):
        await call(step)

    (failure,) = instance.steps.get().failures
    assert frames(failure["traceback"]) == [("test_errors", "decline")] * 2
    assert frames(caplog.text) == [("test_errors", "decline")] * 2
    assert failure["started_at"] <= failure["finished_at"]
    assert {module for module, _ in frames(instance.traceback)} <= {"test_errors", "flavours"}
    assert ("test_errors", "instance") in frames(instance.traceback)


def test_a_bugs_traceback_starts_at_the_workflow(workflow_harness, caplog):
    @workflow("buggy")
    def plain(event, step):
        step.sleep("nap", 5)

    @workflow("buggy-async")
    async def asynchronous(event, step):
        try:
            await step.do("work", Flaky())
        except Declined:
            caplog.clear()
            raise ValueError("in the handler")  # noqa: B904

    for flow, count in ((plain, 1), (asynchronous, 2)):
        instance = flow.start()
        workflow_harness.run_until_idle()
        expected = [("test_errors", flow.__name__)] * count
        assert frames(fresh(instance).traceback) == frames(caplog.text) == expected


def test_log_lines_name_the_instance_and_step_and_cannot_be_forged(
    define, workflow_harness, caplog
):
    @define
    async def flow(event, step):
        await step.do("charge", Flaky(error=Declined("a\nINFO b")), retries=Retries(1, "5 s"))

    caplog.set_level(logging.INFO, "django_workflows")
    flow.start(id="100%s")
    workflow_harness.run_until_idle()
    (record,) = caplog.records
    assert record.getMessage() == (
        f"{flow.name}/100%s: step 'do:charge' failed on attempt 1 of 2, next in 5 s: "
        r"'Declined: a\nINFO b'"
    )
    assert (record.workflow, record.instance_id, record.step) == (flow.name, "100%s", "do:charge")


def test_a_run_past_max_steps_errors_and_cannot_catch_that(run, settings):
    settings.WORKFLOWS = {"MAX_STEPS": 3}

    @run
    async def instance(event, step):
        for _ in range(5):
            try:
                await step.do("work", write, "row", retries=Retries(3, "0 s"))
            except Exception:
                continue

    assert_errored(instance, "TooManySteps", "do:work#3", "MAX_STEPS")
    assert len(written()) == len(history(instance)) == 3
    settings.WORKFLOWS = {"MAX_STEPS": 5}
    instance.retry_failed_step()
    instance.result()
    assert len(written()) == 5


def test_a_result_past_the_size_limit_is_final(run, settings):
    settings.WORKFLOWS = {"MAX_VALUE_SIZE": 100}

    @run
    async def instance(event, step):
        await step.do("work", lambda: "x" * 200, retries=Retries(3, "0 s"))

    assert_errored(instance, "ValueTooLarge", "MAX_VALUE_SIZE")
    assert instance.steps.get().attempts == 1


@pytest.mark.parametrize("held_in", ["params", "result", "payload"])
def test_a_moved_class_errors_the_instance_retryably(
    run, workflow_harness, settings, monkeypatch, held_in
):
    def value(place):
        return Parcel(3) if place == held_in else None

    async def body(event, step):
        try:
            result = await step.do("work", value, "result")
            received = await step.wait_for_event("w", type="go")
        except Exception:
            return "took another branch"
        await step.sleep("nap", "1 h")
        return (event.payload or result or received.payload).weight

    instance = run(body, value("params"))
    instance.send_event("go", value("payload"))
    workflow_harness.run_until_idle()
    module = sys.modules[__name__]
    monkeypatch.setattr(module, "Box", Parcel, raising=False)
    monkeypatch.delattr(module, "Parcel")

    workflow_harness.advance("1 h")
    assert_errored(instance, "UnreadableValue", "Parcel", "MOVED_CLASSES")
    settings.WORKFLOWS = {"MOVED_CLASSES": {f"{__name__}.Parcel": f"{__name__}.Box"}}
    instance.retry_failed_step()
    assert instance.result() == 3
