"""The names that generated programs use. Nothing here needs the engine."""

import asyncio
from collections import Counter
from contextlib import aclosing, asynccontextmanager, closing, contextmanager, suppress
from datetime import timedelta
from itertools import count, islice
from zlib import crc32

import anyio

from django_workflows import Retries, StepTimeoutError, WaitForEventTimeoutError
from tests.support.journal import Journal
from tests.support.probes import Declined

FOREVER = timedelta(days=36_500)


def mix(*values):
    """A number that differs if any of the values does."""
    return crc32(repr(values).encode())


class Ledger:
    """What one passage asked of its callbacks, and what it was answered.

    A label stands for one call of one step, whatever the step's name is.
    """

    def __init__(self, run, time_unit):
        self.run = run
        self.time_unit = time_unit
        self.requests = []
        self.answers = []

    def ask(self, label, value, failures=0, attempts=1):
        self.requests.append([label, value, attempts])
        return {"run": self.run, "label": label, "value": value, "failures": failures}

    def take(self, label, answer):
        self.answers.append([label, answer["value"]])
        return answer["value"]

    def for_callback(self):
        """Replay skips a finished callback, so it must not write in the body's ledger."""
        return Ledger(self.run, self.time_unit)

    def seconds(self, label):
        """From 1 to 100 units, and different for each label."""
        return self.time_unit * (1 + 99 * mix(label, label[::-1]) / 2**32)

    def duration(self, label):
        return timedelta(seconds=self.seconds(label))

    def summary(self, value):
        return {"value": value, "requests": list(self.requests), "answers": list(self.answers)}


def work(request):
    run, label, value = request["run"], request["label"], request["value"]
    calls = Journal(f"{run} calls")
    calls.record([label, value])
    if request["failures"] >= sum(called == label for called, _ in calls.lines()):
        raise Declined(label)
    return {"run": run, "label": label, "value": mix(label, value)}


async def async_work(request):
    await asyncio.sleep(0)
    return work(request)


async def hang():
    await asyncio.Event().wait()


def revert(answer):
    Journal(f"{answer['run']} undos").record([answer["label"], answer["value"]])


def report(run, summary):
    """A program that goes on to fail has no output to put this in."""
    Journal(f"{run} reports").record(summary)


def messages(errors):
    return sorted(map(str, errors.exceptions))


NAMESPACE = {"FOREVER": FOREVER} | {
    each.__name__: each
    for each in [
        *(anyio, asyncio, aclosing, asynccontextmanager, closing, contextmanager, suppress),
        *(Counter, count, islice, Declined, Retries, StepTimeoutError, WaitForEventTimeoutError),
        *(async_work, hang, messages, mix, report, revert, work),
    ]
}
