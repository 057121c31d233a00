"""Whatever a workflow is made of, each of its callbacks sees its caller's context and no other."""

import asyncio
import random
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
import structlog
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.utils import timezone, translation

from django_workflows import NonRetryableError, current_tx
from tests.support.flavours import FLAVOURS, in_both_flavours
from tests.support.journal import Journal

from .providers import Region, Tenant, named, region, tenant

LANGUAGES = ["de", "fr", "ja", "nl", "pl"]
ZONES = ["Asia/Tokyo", "Europe/Berlin", "America/Lima"]
LEAVES = ["do", "timed", "atomic", "undo", "mutate", "commit", "nested", "async", "orm", "tasks"]
TENANTS = 50

seen = Journal("seen")


@contextmanager
def acting_for(number):
    with ExitStack() as stack:
        stack.enter_context(tenant.enter(number))
        stack.enter_context(region.enter(-number))
        stack.enter_context(translation.override(LANGUAGES[number % len(LANGUAGES)]))
        stack.enter_context(timezone.override(ZONES[number % len(ZONES)]))
        stack.enter_context(structlog.contextvars.bound_contextvars(request=number))
        yield


def surroundings():
    return [
        tenant.capture(),
        region.capture(),
        translation.get_language(),
        timezone.get_current_timezone_name(),
        structlog.contextvars.get_contextvars().get("request"),
    ]


def expected(number):
    with acting_for(number):
        return surroundings()


def soil_session(number):
    """Gives what an earlier callback left there."""
    if connection.vendor != "postgresql":
        return None
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting('app.tenant', true)")
        (found,) = cursor.fetchone()
        cursor.execute(f"SET app.tenant = '{number}'")
    return found or None


def look(place, number, result=None, *, at_session=True):
    seen.record([place, number, surroundings(), soil_session(number) if at_session else None])


glance = partial(look, at_session=False)


def queue_write(number):
    with acting_for(number + 1):
        current_tx().mutate(look, "mutate", number + 1)


def after_commit(number):
    transaction.on_commit(partial(glance, "commit", number))


async def look_between_waits(place, number):
    for each in (number, number + 1):
        with acting_for(each) if each != number else ExitStack():
            await asyncio.sleep(0.001)
            glance(place, each)
    await asyncio.sleep(0)
    glance(place, number)


async def look_from_thread(number):
    with acting_for(number + 1):
        await sync_to_async(glance)("orm", number + 1)
    await sync_to_async(look)("orm", number)
    await sync_to_async(glance, thread_sensitive=False)("orm", number)


async def look_from_tasks(number):
    with acting_for(number + 1):
        other = asyncio.create_task(look_between_waits("tasks", number + 1))
    await asyncio.gather(look_between_waits("tasks", number), other)


async def perform(step, plan, number, is_async):
    for index, item in enumerate(plan):
        name = str(index)
        match item:
            case ["switch", other, inner]:
                with acting_for(other):
                    await step.all(name, partial(perform, step, inner, other, is_async))
            case ["map", others, inner]:

                async def branch(other, inner=inner):
                    with acting_for(other):
                        await perform(step, inner, other, is_async)

                await step.map(name, branch, others)
            case "timed":
                await step.do(name, look, item, number, timeout="1 min")
            case "atomic":
                await step.atomic(name, look, item, number)
            case "undo":
                await step.do(name, int, undo=partial(look, item, number))
            case "mutate":
                await step.do(name, queue_write, number)
            case "commit":
                await step.atomic(name, after_commit, number)
            case "nested":

                async def outer():
                    with acting_for(number + 1):
                        await step.do("inner", look, "nested", number + 1, timeout="1 min")
                        glance("nested", number + 1)
                    glance("nested", number)

                await step.do(name, outer)
            case "async" if is_async:
                await step.do(name, look_between_waits, item, number, timeout="1 min")
            case "orm" if is_async:
                await step.do(name, look_from_thread, number)
            case "tasks" if is_async:
                await step.do(name, look_from_tasks, number)
            case _:
                await step.do(name, look, "do", number)
        glance("body", number)


@in_both_flavours("context.mix")
async def mix(event, step):
    number, plan, is_async = event.payload
    # All else comes from the starter, through providers.
    with structlog.contextvars.bound_contextvars(request=number):
        await perform(step, plan, number, is_async)
    raise NonRetryableError("To undo its steps.")


def generate(chance, depth=0):
    def item():
        kind = chance.choice(LEAVES + ["switch", "map"] * (3 if depth < 2 else 0))
        if kind == "switch":
            return [kind, chance.randrange(TENANTS), generate(chance, depth + 1)]
        if kind == "map":
            return [kind, chance.sample(range(TENANTS), 2), generate(chance, depth + 1)]
        return kind

    return [item() for _ in range(chance.randint(1, 3))]


@pytest.mark.parametrize("seed", [1, 2])
def test_each_callback_sees_its_own_context(run_all, settings, seed):
    built_in = ["django_workflows.context.Language", "django_workflows.context.TimeZone"]
    settings.WORKFLOWS = {"CONTEXT": [*named(Tenant, Region), *built_in]}
    chance, instances = random.Random(seed), []
    for number in range(TENANTS):
        flavour = chance.choice(FLAVOURS)
        with acting_for(number):
            instances.append(mix[flavour].start([number, generate(chance), flavour == "async"]))

    with acting_for(TENANTS + 7):
        run_all()
        assert surroundings() == expected(TENANTS + 7)

    for instance in instances:
        instance.refresh_from_db()
        assert instance.error["message"] == "To undo its steps."
    lines = seen.lines()
    assert {line[0] for line in lines} == {*LEAVES, "body"}
    assert [line for line in lines if line[2:] != [expected(line[1]), None]] == []
