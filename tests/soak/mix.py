"""The workflows of the soak, which between them use every kind of step."""

import asyncio
import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from django.db.models import F

from django_workflows import (
    Limit,
    NonRetryableError,
    Rate,
    Retries,
    WaitForEventTimeoutError,
    current_tx,
    schedule,
    workflow,
)
from django_workflows.conf import settings
from tests.testapp.models import Account, Entry

from .evidence import ask, note_run, seen

ACCOUNTS = 200
OPENING_BALANCE = 1000
LETTERS = 2
SLOTS = 2
SLOT_SECONDS = 0.01
RATE = Rate(5, "100 ms")


def call_out(seconds=0.002, failures=0):
    run = note_run()
    time.sleep(seconds)
    if run.attempt <= failures:
        raise ConnectionError("The service is busy.")
    return run.nonce


async def acall_out(seconds=0.002):
    run = note_run()
    await asyncio.sleep(seconds)
    return run.nonce


def post(step, account, amount):
    Account.objects.filter(name=account).update(balance=F("balance") + amount)
    Entry.objects.create(label=step)


def book(account, amount):
    run = note_run(writes=True)
    post(run.step, account, amount)
    return run.nonce


def book_later(account, amount):
    run = note_run(writes=True)
    current_tx().mutate(post, run.step, account, amount)
    return run.nonce


def decline():
    raise NonRetryableError("Declined.")


@workflow("soak-transfer")
def transfer(event, step):
    """Each half is a step of its own, so one that is lost or repeated changes the total."""
    source, target, amount, declined = event.payload
    seen(step.atomic("take", book, source, -amount, undo=lambda _: book(source, amount)))
    if declined:
        step.do("screen", decline)
    seen(step.do("give", book_later, target, amount, undo=lambda _: book_later(target, -amount)))
    return amount


@workflow("soak-retry")
def retry(event, step):
    seen(step.do("call", call_out, 0.002, event.payload, retries=Retries(2, "20 ms")))
    return event.payload


@workflow("soak-timer")
async def timer(event, step):
    await step.sleep("nap", f"{event.payload} ms")
    for nonce in await asyncio.gather(step.do("a", acall_out, 0.02), step.do("b", acall_out)):
        seen(nonce)
    return event.payload


@workflow("soak-mailbox")
def mailbox(event, step):
    received = 0
    for letter in range(LETTERS):
        key = step.do("ask", ask, letter)
        try:
            received += step.wait_for_event("letter", type="answer", key=key).payload == key
        except BaseException:
            # Slow to unwind, so that answers come between the last look and the suspension.
            time.sleep(event.payload / 1000)
            raise
    return received


@workflow("soak-deadline")
async def deadline(event, step):
    key = await step.do("ask", ask, "in time")
    try:
        await step.wait_for_event("reply", type="answer", key=key, timeout=f"{event.payload} ms")
    except WaitForEventTimeoutError:
        seen(await step.do("chase", acall_out))
    return event.payload


@workflow("soak-race")
def race(event, step):
    def nap():
        step.sleep("nap", f"{event.payload} ms")
        return step.do("late", call_out)

    def listen():
        step.wait_for_event("reply", type="answer", key=key)
        return step.do("prompt", call_out)

    key = step.do("ask", ask, "race")
    seen(step.race("first", nap, listen))
    return event.payload


@workflow("soak-child")
async def child(event, step):
    seen(await step.do("work", acall_out))
    return event.payload * 2


@workflow("soak-family")
def family(event, step):
    doubled = step.invoke_many("children", child, range(event.payload), limit=2)
    step.map("reports", lambda _: seen(step.do("report", call_out)), doubled)
    return sum(doubled)


@workflow("soak-slow")
def slow(event, step):
    seen(step.do("outlast", call_out, settings().RUNNER_TIMEOUT.total_seconds() * 1.5))


@workflow("soak-limited", concurrency=Limit(SLOTS, key=str))
def limited(event, step):
    seen(step.do("use a slot", call_out, SLOT_SECONDS))
    return event.payload


@workflow("soak-seated", concurrency=Limit(SLOTS, key=str, while_waiting=True))
async def seated(event, step):
    seen(await step.do("sit down", acall_out))
    await step.sleep("stay", "10 ms")
    seen(await step.do("get up", acall_out, SLOT_SECONDS))
    return event.payload


@workflow("soak-rated", rate=RATE)
def rated(event, step):
    seen(step.do("metered", call_out))


@workflow("soak-tick")
def tick(event, step):
    seen(step.do("tick", call_out))


schedule("soak-minutely", "* * * * *", tick, catch_up=True)


class Kind(NamedTuple):
    weight: float
    params: Callable[[Random], object]
    output: Callable[[object], object] = lambda params: params


def _transfer(random):
    source, target = (str(random.randrange(ACCOUNTS)) for _ in range(2))
    return [source, target, random.randint(1, 99), random.random() < 0.1]


MIX = {
    transfer: Kind(25, _transfer, lambda params: params[2]),
    retry: Kind(25, lambda random: random.choice([0, 0, 1, 2])),
    timer: Kind(25, lambda random: random.randint(1, 500)),
    mailbox: Kind(8, lambda random: random.randint(0, 30), lambda params: LETTERS),
    deadline: Kind(6, lambda random: random.randint(1, 60)),
    race: Kind(4, lambda random: random.randint(1, 60)),
    family: Kind(3, lambda random: random.randint(1, 4), lambda count: count * (count - 1)),
    limited: Kind(5, lambda random: random.randrange(2)),
    seated: Kind(3, lambda random: random.randrange(2)),
    rated: Kind(3, lambda random: None),
    slow: Kind(0.02, lambda random: None),
    child: Kind(0, lambda random: None, lambda number: number * 2),
}
