"""What holds for an isolated step both in the harness and on a runner."""

import time
from decimal import Decimal
from functools import partial

import pytest
from django.core.checks import run_checks

from django_workflows import Action, InvalidInput, Retries, declare_workflow, workflow
from django_workflows.testing import Harness
from tests.support.flavours import FLAVOURS
from tests.support.probes import assert_errored, failure, written

from . import functions
from .functions import Price, start

declared = declare_workflow(
    "isolated-declared",
    version=1,
    initial_state=lambda input: {},
    steps=[
        Action(
            "write",
            functions.write_async,
            args=["declared"],
            on_result=lambda c, result: {"label": result},
            atomic=False,
            isolate=True,
        )
    ],
)


def emissions(instance):
    return [each.payload for each in instance.emissions.order_by("pk")]


def check_values_and_locale():
    assert functions.values.start().result(60) == [Price(Decimal("4.5")), "Discount"]
    assert functions.localized.start().result(60) == [["fr", "Asia/Tokyo"], ["en-us", "UTC"]]


def check_transaction(flavour):
    instance = start(functions.second_time_lucky, flavour=flavour, retries=1, delay="1 h")
    key = instance.result(60)
    assert emissions(instance) == [[1, key, False], [2, key, False]]

    instance = start(functions.write_async, flavour, flavour=flavour)
    assert [instance.result(60)] == emissions(instance) == written()[-1:] == [flavour]

    instance = start(functions.emit_in_transaction, flavour=flavour)
    assert (instance.result(60), emissions(instance)) == (False, ["inside"])


def check_errors(flavour):
    assert functions.caught.start().result(60) == ["no funds", 51]
    for function, args, name, fragment, attempts in [
        (functions.decline, [], "Refused", "no funds", 2),
        (functions.leave, [4], "StepCrashed", "sys.exit(4)", 2),
        (functions.give_up, [], "NonRetryableError", "never", 1),
        (functions.unstorable, [], "UnstorableValue", "result", 1),
        (functions.nest, [], "WorkflowUsageError", "can hold no steps", 1),
        (functions.queue, ["mutate"], "WorkflowUsageError", "tx.mutate()", 1),
        (functions.queue, ["on_terminal_error"], "WorkflowUsageError", "isolate=True", 1),
    ]:
        instance = start(function, *args, flavour=flavour, retries=1)
        failure(instance, 60)
        assert_errored(instance, name, fragment)
        step = instance.steps.get()
        assert step.attempts == attempts
        if function is not functions.unstorable:
            assert f", in {function.__name__}\n" in step.failures[-1]["traceback"]
    assert "queued" not in written()


def check_all():
    check_values_and_locale()
    for flavour in FLAVOURS:
        check_transaction(flavour)
        check_errors(flavour)
    instance = declared.start()
    instance.result(60)
    instance.refresh_from_db()
    assert instance.state == {"label": "declared"}


def test_the_rules_in_the_harness(harness):
    check_all()


def test_the_rules_on_a_runner(start_runner):
    start_runner(modules=[__name__])
    check_all()


def closure():
    return lambda: None


def inner_function():
    def inner(): ...

    return inner


def in_main(): ...


in_main.__module__ = "__main__"


@pytest.mark.parametrize(
    ("function", "args", "name", "fragment"),
    [
        (closure(), [], "WorkflowUsageError", "<lambda>"),
        (inner_function(), [], "WorkflowUsageError", "top level of a module"),
        (partial(inner_function()), [], "WorkflowUsageError", "<locals>.inner"),
        (Price(1).__repr__, [], "WorkflowUsageError", "can import"),
        (in_main, [], "WorkflowUsageError", "can import"),
        (str, [1, object()], "UnstorableValue", "args[1]"),
        (partial(functions.double, times=object()), [], "UnstorableValue", "times"),
    ],
)
def test_what_cannot_cross_is_refused(workflow_harness, function, args, name, fragment):
    @workflow("refused")
    def refused(event, step):
        step.do("work", function, *args, isolate=True, retries=Retries(3, "1 h"))

    instance = refused.start()
    workflow_harness.run_until_idle()
    assert_errored(instance, name, fragment)


def test_an_atomic_step_is_refused(run):
    @run
    async def instance(event, step):
        await step.atomic("work", functions.locale, isolate=True)

    assert_errored(instance, "WorkflowUsageError", "cannot share its transaction")
    with pytest.raises(InvalidInput, match="atomic=False"):
        Action("work", functions.locale, isolate=True)


def test_the_system_check_finds_an_action_that_cannot_be_imported():
    steps = [Action("work", lambda: None, atomic=False, isolate=True)]
    declare_workflow("unfit", version=1, initial_state=lambda input: {}, steps=steps)
    found = [each.msg for each in run_checks(tags=["workflows"]) if each.id.endswith("E105")]
    assert len(found) == 1
    assert "'unfit'" in found[0]


def test_the_harness_fails_an_attempt_that_outlasts_its_timeout(run):
    @run
    async def instance(event, step):
        await step.do("work", time.sleep, 0.02, isolate=True, timeout="10 ms")

    assert_errored(instance, "StepTimeoutError", "0.01 s")
    assert instance.steps.get().timeout_ms == 10


def test_a_mock_takes_its_place(db):
    with Harness() as harness:
        harness.mock_step("work", result="mocked")
        assert start(functions.leave, 4).result() == "mocked"
