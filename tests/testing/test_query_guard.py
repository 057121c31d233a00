from contextlib import suppress
from typing import Annotated

import pytest
from pydantic import AfterValidator

from django_workflows import Trigger, current_tx, workflow
from django_workflows.testing import Harness
from tests.testapp.models import Entry

pytestmark = pytest.mark.usefixtures("empty_registry")


def count(*args):
    return Entry.objects.count()


def reads(event, step):
    step.do("first", int)
    return Entry.objects.count()


def hides_it(event, step):
    with suppress(BaseException):
        count()


def reads_in_a_branch(event, step):
    step.all("both", lambda: step.do("fine", count), count)


def starts_a_workflow(event, step):
    workflow("other")(lambda event, step: None).start()


async def reads_async(event, step):
    await Entry.objects.acount()


@pytest.mark.parametrize(
    "body", [reads, hides_it, reads_in_a_branch, starts_a_workflow, reads_async]
)
def test_a_query_in_the_body_fails_the_test(harness, body):
    workflow("guarded")(body).start()
    with pytest.raises(AssertionError, match="'guarded' queried the database outside a step"):
        harness.run_until_idle()


def test_the_failure_names_the_line_and_the_query(harness):
    with pytest.raises(AssertionError) as failure:
        workflow("guarded")(reads).start().result()
    assert f"{__file__}:{reads.__code__.co_firstlineno + 2}" in str(failure.value)
    assert "testapp_entry" in str(failure.value)


def test_the_guard_can_be_lifted(db):
    with Harness(allow_queries=True):
        assert workflow("guarded")(reads).start().result() == 0


def test_queries_in_steps_pass(harness):
    @workflow("child")
    def child(event: Trigger[Annotated[int, AfterValidator(lambda n: count())]], step):
        return step.atomic("count", count)

    def queue():
        current_tx().mutate(count)
        current_tx().emit(count())

    @workflow("plain")
    def plain(event, step):
        step.do("queue", queue)
        step.do("outer", lambda: step.all("inner", count, count))
        step.wait_for_event("wait", type="go", on_consume=count)
        return step.invoke("child", child, 1)

    @workflow("async")
    async def asynchronous(event, step):
        return await step.do("a", Entry.objects.acount) + await step.atomic("b", count)

    instance = plain.start()
    instance.send_event("go")
    assert (instance.result(), asynchronous.start().result()) == (0, 0)
