"""Functions to isolate, and a workflow that runs any of them."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from django.db import connection, transaction
from django.utils import timezone, translation

from django_workflows import (
    NonRetryableError,
    Retries,
    RetryAfter,
    WorkflowLogFilter,
    current_step,
    current_tx,
    workflow,
)
from tests.support.journal import Gate, Journal
from tests.support.probes import write
from tests.support.waiting import eventually
from tests.testapp.models import Entry

pids = Journal("pids")


@dataclass
class Price:
    amount: Decimal

    @classmethod
    def name(cls):
        return cls.__name__


class Discount(Price):
    pass


class Refused(Exception):
    def __init__(self, reason, *, code):
        super().__init__(reason)
        self.code = code


def double(price, times=2):
    return Price(price.amount * times)


def decline():
    raise Refused("no funds", code=51)


def give_up():
    raise NonRetryableError("never")


def second_time_lucky():
    tx = current_tx()
    tx.emit([tx.attempt, tx.idempotency_key, tx.cancelled])
    if tx.attempt == 1:
        raise RetryAfter("0 s")
    return tx.idempotency_key


async def write_async(label):
    await asyncio.sleep(0)
    current_tx().emit(label)
    return (await Entry.objects.acreate(label=label)).label


def emit_in_transaction():
    with transaction.atomic():
        current_tx().emit(write("inside"))
        return current_tx().cancelled


def nest():
    current_step().sleep("nap", "1 s")


def queue(method):
    getattr(current_tx(), method)(write, "queued")


def locale():
    return [translation.get_language(), timezone.get_current_timezone_name()]


def leave(code):
    sys.exit(code)


def unstorable():
    return object()


def process_ids():
    return [os.getpid(), os.getppid()]


def spin():
    """In C, and holding the GIL."""
    for pid in process_ids():
        pids.record(pid)
    print("about to spin")
    sum(range(10**18))


def fork_and_spin():
    """Leaves a program, a child, and a grandchild that is an orphan in a session of its own."""
    pids.record(subprocess.Popen(["sleep", "120"]).pid)
    if os.fork() == 0:
        if os.fork() == 0:
            os.setsid()
            if os.fork():
                os._exit(0)
        pids.record(os.getpid())
        time.sleep(120)
        os._exit(0)
    eventually(lambda: len(pids.lines()) == 3)
    spin()


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def exit_and_leave_a_fork():
    if (pid := os.fork()) == 0:
        time.sleep(120)
    pids.record(pid)
    os._exit(3)


def be_killed_once():
    """As the kernel does when memory runs out."""
    if current_tx().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def allocate_too_much():
    return len(bytearray(2**60))


def use_a_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, [-1, -2])


def return_twice():
    if pid := os.fork():
        os.waitpid(pid, 0)
    return bool(pid)


def speak():
    logger = logging.getLogger("shop")
    logger.addHandler(handler := logging.StreamHandler())
    handler.addFilter(WorkflowLogFilter())
    handler.setFormatter(logging.Formatter("%(instance_id)s %(step)s %(message)s"))
    logger.warning("logged")
    print("printed", end="")


def wait_at(gate):
    Gate(gate).pass_through()
    return os.getpid()


def wait_for_cancel():
    pids.record(os.getpid())
    return eventually(lambda: current_tx().cancelled)


def dirty_the_session():
    translation.activate("de")
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE leftover (id integer)")
    transaction.atomic().__enter__()
    write("uncommitted")
    return os.getpid()


def use_the_session():
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE leftover (id integer)")
    write("committed")
    return [os.getpid(), translation.get_language()]


def _call(event, step):
    name, args, options = event.payload
    if limit := options.pop("retries", None):
        options["retries"] = Retries(limit, options.pop("delay", "0 s"))
    return step.do("work", globals()[name], *args, isolate=True, **options)


@workflow("isolated-plain")
def plain(event, step):
    return _call(event, step)


@workflow("isolated-async")
async def asynchronous(event, step):
    return await _call(event, step)


@workflow("isolated-caught")
def caught(event, step):
    try:
        step.do("work", decline, isolate=True)
    except Refused as error:
        return [str(error), error.code]


@workflow("isolated-locale")
def localized(event, step):
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        inside = step.do("inside", locale, isolate=True)
    return [inside, step.do("outside", locale, isolate=True)]


@workflow("isolated-values")
def values(event, step):
    price = step.do("double", partial(double, times=3), Price(Decimal("1.5")), isolate=True)
    return [price, step.do("name", Discount.name, isolate=True)]


@workflow("not-isolated")
def ordinary(event, step):
    return step.do("work", os.getpid)


def start(function, *args, flavour="plain", id=None, **options):
    flow = plain if flavour == "plain" else asynchronous
    return flow.start([function.__name__, list(args), options], id=id)
