"""When a retry or a deploy changes the order of tasks, each keeps the steps that were its own."""

import asyncio

import pytest

from django_workflows import workflow
from tests.support.probes import (
    Calls,
    Declined,
    failure,
    fresh,
)

pytestmark = pytest.mark.usefixtures("empty_registry")

HOUR = 3600


def test_a_retry_cannot_swap_tasks_of_different_functions(harness):
    calls = Calls("prepare")

    @workflow("notifier")
    async def notifier(event, step):
        async def by_mail():
            await step.do("prepare", calls.note, "prepare")
            return await step.do("send", calls.note, "mail")

        async def by_text():
            # So it sends first if the mail fails, and second once that has been retried.
            await asyncio.wait(tasks[:1])
            return await step.do("send", calls.note, "text")

        tasks = [asyncio.create_task(by_mail()), asyncio.create_task(by_text())]
        await asyncio.gather(*tasks, return_exceptions=True)
        results = [task.result() for task in tasks]
        await step.sleep("replay", "1 hour")
        return results

    instance = notifier.start()
    assert (failure(instance), calls) == (("errored", "Declined"), ["prepare", "text"])
    calls.broken.clear()
    instance.retry_failed_step()
    assert (instance.result(), calls[2:]) == (["mail", "text"], ["prepare", "mail"])


@pytest.fixture
def deploy(harness):
    """Run `old(fetch)` and then replay its history on `new(fetch)`. Gives the result and calls."""

    def run(old, new):
        calls, code = Calls(), old

        @workflow("deployed")
        async def deployed(event, step):
            async def fetch(page, name="fetch", hours=0):
                if hours:
                    await step.sleep(f"throttle {page}", f"{hours} h")
                return await step.do(name, calls.note, page)

            result = await code(fetch)
            await step.wait_for_event("go", type="go")
            return result

        instance = deployed.start()
        harness.advance("1 day")
        assert fresh(instance).status == "waiting"
        code = new
        instance.send_event("go")
        return instance.result(), sorted(calls)

    return run


def in_wait_for(code):
    return asyncio.wait_for(code, 9 * HOUR)


async def in_turn(fetch):
    return [await fetch("a"), await fetch("b")]


async def at_once(fetch):
    return await asyncio.gather(fetch("a"), fetch("b"))


async def out_of_order(fetch):
    return await asyncio.gather(fetch("a", hours=2), fetch("b", hours=1))


shapes = pytest.mark.parametrize("shape", [in_turn, at_once, out_of_order])
# Since Python 3.12, wait_for() makes no task of its own.
wrappers = pytest.mark.parametrize("wrap", [in_wait_for, asyncio.create_task])


def each_wrapped(shape, wrap):
    async def code(fetch):
        return await shape(lambda *args, **options: wrap(fetch(*args, **options)))

    return code


@shapes
@wrappers
def test_a_deploy_may_wrap_each_call_of_a_helper(deploy, shape, wrap):
    assert deploy(shape, each_wrapped(shape, wrap)) == (["a", "b"], ["a", "b"])


@shapes
@wrappers
def test_a_deploy_may_unwrap_each_call_of_a_helper(deploy, shape, wrap):
    assert deploy(each_wrapped(shape, wrap), shape) == (["a", "b"], ["a", "b"])


@shapes
@wrappers
def test_a_deploy_may_wrap_all_calls_together(deploy, shape, wrap):
    assert deploy(shape, lambda fetch: wrap(shape(fetch))) == (["a", "b"], ["a", "b"])


@shapes
def test_a_deploy_may_add_an_earlier_task_of_another_function(deploy, shape):
    async def new(fetch):
        async def audit():
            return await fetch("audit", name="audit")

        task = asyncio.create_task(audit())
        return [*await shape(fetch), await task]

    assert deploy(shape, new) == (["a", "b", "audit"], ["a", "audit", "b"])


def test_a_retry_that_could_swap_a_pools_results_is_refused(harness):
    calls = Calls("a")

    @workflow("pool")
    async def pool(event, step):
        todo, results, errors = list("abcd"), {}, []

        async def worker():
            while todo:
                item = todo.pop(0)
                try:
                    results[item] = await step.do("handle", calls.note, item)
                except Declined as error:
                    errors.append(error)

        await asyncio.gather(worker(), worker())
        if errors:
            raise errors[0]
        return results

    instance = pool.start()
    assert failure(instance) == ("errored", "Declined")
    calls.broken.clear()
    instance.retry_failed_step()
    assert failure(instance) == ("errored", "WorkflowUsageError")
    assert "'do:handle'" in instance.error["message"]
    assert calls == list("abcd")
