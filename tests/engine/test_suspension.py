import asyncio
from contextlib import suppress

import pytest

from django_workflows import Retries, workflow
from tests.support.probes import Flaky, assert_errored, fresh, history, write, written


def test_finally_runs_its_step_once_after_the_sleep(define, harness):
    @define
    async def flow(event, step):
        try:
            await step.sleep("hold", "1 h")
        finally:
            step.set_state("released")
            await step.do("release", write, "released")

    instance = flow.start()
    harness.run_until_idle()
    assert (written(), fresh(instance).state) == ([], None)
    instance.result()
    assert (written(), instance.state) == (["released"], "released")


def test_except_exception_does_not_see_a_suspension(run):
    caught = []

    @run
    async def instance(event, step):
        try:
            await step.sleep("nap", "1 h")
        except Exception as error:
            caught.append(error)

    assert (instance.status, caught) == ("waiting", [])


@pytest.mark.parametrize("then", ["return", "raise", "step"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("wait", ["sleep", "retry"])
def test_what_follows_a_caught_suspension_is_ignored(run, then, nested, wait):
    flaky = Flaky(1)

    @run
    async def instance(event, step):
        async def body():
            try:
                if wait == "sleep":
                    await step.sleep("nap", "1 h")
                else:
                    await step.do("flaky", flaky, retries=Retries(1, "1 h"))
            except BaseException:
                if then == "raise":
                    raise ValueError("swallowed") from None
                if then == "step":
                    await step.do("wrong", write, "swallowed")
                return "swallowed"
            return "woke"

        return await (step.do("outer", body) if nested else body())

    assert instance.status == "waiting"
    assert instance.result() == "woke"
    assert written() == []
    assert set(history(instance).values()) == {"completed"}


def test_a_catch_all_over_a_few_items_is_only_suspended(run):
    @run
    async def instance(event, step):
        for number in range(3):
            with suppress(BaseException):
                await step.sleep("nap", "1 h")
                await step.do("work", write, str(number))

    instance.result()
    assert written() == ["0", "1", "2"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_catch_all_loop_errors_the_instance_instead_of_spinning(run, nested):
    @run
    async def instance(event, step):
        async def spin():
            while True:
                try:
                    await step.sleep("nap", "1 h")
                except BaseException:
                    continue

        await (step.do("outer", spin) if nested else spin())

    assert_errored(instance, "WorkflowUsageError", "keeps catching")


def test_a_catch_all_loop_around_a_helper_errors_too(workflow_harness):
    def poll(step):
        step.sleep("nap", "1 h")

    @workflow("suppressing")
    def flow(event, step):
        while True:
            with suppress(BaseException):
                poll(step)

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert_errored(instance, "WorkflowUsageError", "keeps catching")


def test_an_async_passage_suspends_only_when_no_task_can_go_on(workflow_harness):
    @workflow("parks-one-task")
    async def flow(event, step):
        async def work():
            await step.do("slow", asyncio.sleep, 0.02)
            await asyncio.sleep(0.01)
            await step.do("write", write, "worked")

        await asyncio.gather(step.sleep("nap", "1 h"), work())

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert (fresh(instance).status, written()) == ("waiting", ["worked"])
    instance.result()
    assert written() == ["worked"]
