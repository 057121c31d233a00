"""Callbacks that log each call outside the database, and queue one ORM write."""

import asyncio
import os
import threading

from django_workflows import NonRetryableError, RetryAfter, current_tx
from tests.support.journal import Journal
from tests.testapp.models import Entry

# The deploy that brings the upgrade also ends every outage and mends every bug.
UPGRADED = bool(os.environ.get("TEST_UPGRADED"))
CALLS = Journal("calls")


class Declined(Exception):
    def __init__(self, reason, *, code):
        super().__init__(reason)
        self.code = code


def log(owner, label):
    tx = current_tx()
    CALLS.record([owner, label, tx.attempt, tx.idempotency_key])


def write(owner, label):
    Entry.objects.create(label=f"{owner}|{label}")


def succeed(owner, label):
    log(owner, label)
    current_tx().mutate(write, owner, label)
    return label


def hang(owner, label):
    """Is still running when the release's runner is killed."""
    succeed(owner, label)
    if not UPGRADED:
        threading.Event().wait()
    return label


async def ahang(owner, label):
    succeed(owner, label)
    if not UPGRADED:
        await asyncio.Event().wait()
    return label


def fail(owner, label):
    succeed(owner, label)
    if not UPGRADED:
        raise Declined(label, code=503)
    return label


def fail_in_transaction(owner, label):
    write(owner, f"{label} directly")
    return fail(owner, label)


def put_off(owner, label):
    succeed(owner, label)
    if not UPGRADED:
        raise RetryAfter("1 hour")
    return label


def refuse(owner, label):
    succeed(owner, label)
    raise NonRetryableError(label)


def stream(owner, label):
    tx = current_tx()
    earlier = tx.previous_emissions()
    tx.emit({"attempt": tx.attempt})
    fail(owner, label)
    return earlier


class Run:
    """Shorthand for the step calls that most cases make."""

    def __init__(self, event, step):
        self.id, self.payload, self.step = event.instance_id, event.payload, step

    def do(self, name, callback=succeed, *, label=None, undo=None, **options):
        if undo:
            options["undo"] = lambda result: undo(self.id, f"undo {result}")
        return self.step.do(name, callback, self.id, label or name, **options)

    def wait(self, type="go", **options):
        return self.step.wait_for_event(type, type=type, **options)

    def nap(self):
        """Outlasts the release's runner, and is long overdue at the upgrade."""
        return self.step.sleep("nap", "1 hour")
