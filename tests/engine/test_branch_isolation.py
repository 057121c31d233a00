"""Branches take turns on one thread, and that changes nothing that they see."""

import asyncio
import threading
from contextvars import ContextVar

import pytest
from django.db import transaction
from django.utils import translation
from greenlet import getcurrent

from django_workflows import workflow
from django_workflows.testing import Harness
from tests.support.flavours import flavoured
from tests.support.probes import (
    Declined,
    assert_errored,
    write,
    written,
)

pytestmark = pytest.mark.usefixtures("empty_registry")


def test_branches_run_one_at_a_time_in_the_order_made(harness, flavour):
    async def body(event, step):
        trail = []

        async def visit(name):
            trail.append(f"{name} began")
            await step.sleep("nap", {"a": "3 h", "b": "1 h", "c": "2 h"}[name])
            trail.append(f"{name} woke")

        await step.map("visits", visit, "abc")
        await step.wait_for_event("go", type="go")
        return trail

    instance = flavoured(flavour, "order", body).start()
    harness.advance("1 day")
    instance.send_event("go")
    assert instance.result() == ["a began", "b began", "c began", "b woke", "c woke", "a woke"]


def test_a_plain_body_runs_on_the_stack_of_its_thread(harness):
    places = set()

    @workflow("stack")
    def stack(event, step):
        places.add((threading.current_thread(), getcurrent()))
        step.all("two", lambda: step.do("x", int), lambda: step.sleep("nap", "1 h"))
        places.add((threading.current_thread(), getcurrent()))

    stack.start().result()
    assert places == {(threading.current_thread(), getcurrent())}


def test_a_branch_inherits_its_context_and_keeps_its_changes_to_itself(harness, flavour):
    tenant = ContextVar("tenant")

    def context():
        return f"{translation.get_language()} {tenant.get(None)}"

    async def body(event, step):
        async def changer():
            tenant.set("other")
            with translation.override("fr"):
                await step.sleep("nap", "2 h")
                return context()

        async def reader():
            await step.sleep("nap", "1 h")
            return context()

        tenant.set("acme")
        with translation.override("de"):
            return [*await step.all("two", changer, reader), context()]

    assert flavoured(flavour, "context", body).start().result() == [
        "fr other",
        "de acme",
        "de acme",
    ]


@pytest.mark.parametrize("replay", [False, True])
def test_a_branch_may_not_wait_inside_its_own_transaction(db, replay):
    @workflow("open-transaction")
    def body(event, step):
        def careless():
            with transaction.atomic():
                write("careless")
                step.sleep("nap", "1 h")

        step.all("two", careless, lambda: step.atomic("write", write, "sibling"))

    with Harness(replay=replay, allow_queries=True) as harness:
        instance = body.start()
        harness.advance("2 h")
    assert_errored(instance, "WorkflowUsageError", "atomic")
    assert written() == ["sibling"]


def test_a_plain_branch_may_not_wait_inside_its_own_event_loop(harness):
    @workflow("own-loop")
    def body(event, step):
        async def nap():
            step.sleep("nap", "1 h")

        step.all("two", lambda: asyncio.run(nap()), lambda: step.do("other", int))

    instance = body.start()
    harness.advance("2 h")
    assert_errored(instance, "WorkflowUsageError")


def test_a_bare_raise_in_a_plain_branch_sees_the_error_being_handled(harness):
    @workflow("reraise")
    def body(event, step):
        def give_up():
            step.sleep("nap", "1 h")
            raise

        try:
            raise Declined("the card")
        except Declined:
            step.all("two", give_up, lambda: step.do("other", int))

    instance = body.start()
    harness.advance("2 h")
    assert_errored(instance, "Declined", "the card")
