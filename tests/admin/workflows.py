"""Workflows that reach each state that the admin has to show."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from django_workflows import Retries, Trigger, current_tx, workflow
from tests.support.journal import Gate, Journal

MARKUP = "<img src=x onerror=alert(1)><b class=injected>\"'&amp;"
PACKING = Gate("packing")
REPAIRS = Journal("repairs")


class Declined(Exception):
    pass


def decline(message="The card was declined."):
    raise Declined(message)


@dataclass
class Invoice:
    number: int
    total: Decimal


@workflow("admin-quick")
def quick(event, step):
    return step.do("echo", lambda: event.payload)


@workflow("admin-typed")
def typed(event: Trigger[Invoice], step):
    return event.payload.total


@workflow("admin-opaque")
def opaque(event: Trigger[Callable[[], int]], step):
    """JSON Schema cannot express its params."""


@workflow("admin-approval", signals={"rated": int})
def approval(event, step):
    step.do("reserve", lambda: {"shelf": "B7"})
    step.set_state({"phase": "reserved"})
    received = step.wait_for_event("approval", type="order.approved", key=event.payload)
    return step.do("ship", lambda: received.payload)


@workflow("admin-failing")
def failing(event, step):
    step.do("reserve", lambda: None)
    step.do("charge", decline)


@workflow("admin-retrying")
def retrying(event, step):
    step.do("charge", decline, retries=Retries(4, "40 s"))


@workflow("admin-stubborn")
def stubborn(event, step):
    step.do("charge", decline, retries=Retries(8, "1 s"))


@workflow("admin-undone")
def undone(event, step):
    step.do("reserve", lambda: None, undo=lambda result: None)
    step.do("charge", decline)


@workflow("admin-sleeping")
def sleeping(event, step):
    step.sleep("cool off", "30 days")


@workflow("admin-racing")
def racing(event, step):
    def branch(name):
        step.do(f"prepare {name}", lambda: name)
        step.wait_for_event(f"hear {name}", type=name, timeout="2 days")

    step.race("first", lambda: step.sleep("give up", "3 days"), lambda: branch("a"))


@workflow("admin-parent")
def parent(event, step):
    return step.invoke("delegate", approval, id=f"{event.instance_id}-child")


@workflow("admin-long")
def long(event, step):
    for number in range(event.payload):
        step.do(f"item {number}", lambda: None)
    step.wait_for_event("more", type="more")
    for number in range(event.payload):
        step.do(f"extra {number}", lambda: None)


@workflow("admin-packing")
def packing(event, step):
    def pack():
        current_tx().emit({"boxes": 3})
        PACKING.pass_through()
        return "packed"

    step.do("reserve", lambda: {"shelf": "B7"})
    step.do("pack", pack)
    return step.wait_for_event("approval", type="order.approved").payload


@workflow("admin-repairable")
def repairable(event, step):
    return step.do("charge", lambda: "paid" if REPAIRS.lines() else decline())


@workflow(f"admin-{MARKUP}")
def marked_up(event, step):
    name = MARKUP.replace(">", "")
    step.set_state({MARKUP: MARKUP})
    step.do(name, lambda: current_tx().emit(MARKUP) or MARKUP)
    step.wait_for_event(name, type=MARKUP, key=MARKUP)
    step.do(name, decline, MARKUP)
