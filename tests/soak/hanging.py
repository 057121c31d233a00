"""Steps that outlive their timeout by seconds: asleep, or behind a row that the site has locked."""

import time
from contextlib import contextmanager
from threading import Event, Thread

from django.db import connection, transaction

from django_workflows import Retries, current_tx, workflow
from tests.testapp.models import Account

from . import mix
from .evidence import note_run, noting_lost_connection, seen
from .traffic import patiently

HANG = "hang"
HANG_SECONDS = 3
LOCK_SECONDS = 2
VAULT = "vault"
# Any attempt can time out on a runner that is frozen or busy, so there are plenty.
IMPATIENT = {"timeout": "300 ms", "retries": Retries(100, "200 ms")}


def hang_once(number):
    """The first attempt queues a write and then hangs, so that write must never land."""
    run = note_run(writes=True)
    current_tx().mutate(mix.post, run.step, number, 0)
    if run.attempt == 1:
        time.sleep(HANG_SECONDS)
    return run.nonce


def touch_the_vault():
    run = note_run()
    with noting_lost_connection(run):
        Account.objects.filter(name=VAULT).update(balance=0)
    return run.nonce


@workflow("soak-hung")
def hung(event, step):
    seen(step.do(HANG, hang_once, event.payload, **IMPATIENT))
    return event.payload


@workflow("soak-blocked")
def blocked(event, step):
    seen(step.do("touch", touch_the_vault, **IMPATIENT))


@workflow("soak-blocked-atomic")
def blocked_atomic(event, step):
    seen(step.atomic("book", mix.book, VAULT, 0, **IMPATIENT))


mix.MIX |= {
    hung: mix.Kind(0.3, lambda random: random.randrange(mix.ACCOUNTS)),
    blocked: mix.Kind(0.2, lambda random: None),
    blocked_atomic: mix.Kind(0.2, lambda random: None),
}


@contextmanager
def locking_the_vault():
    """During the block, the vault's row is locked half of the time."""
    Account.objects.create(name=VAULT)
    finished = Event()

    def hold():
        with transaction.atomic():
            Account.objects.select_for_update().get(name=VAULT)
            finished.wait(LOCK_SECONDS)

    def hold_in_turns():
        while not finished.wait(LOCK_SECONDS):
            patiently(hold)
        connection.close()

    thread = Thread(target=hold_in_turns, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join(5)
