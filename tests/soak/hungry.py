"""Steps that want connections. Each fails its instance if its connection does not behave."""

import time

from django.db import connection, transaction

from django_workflows import workflow
from tests.testapp.models import Account, Entry

from . import mix
from .evidence import note_run, noting_lost_connection, seen

WAIT_SECONDS = 0.05


def read_round_a_wait(number):
    run = note_run()
    with noting_lost_connection(run):
        account = Account.objects.get(name=number)
        time.sleep(WAIT_SECONDS)
        account.refresh_from_db()
    assert account.name == str(number), "It was given another query's answer."
    return run.nonce


def use_the_session():
    run = note_run()
    with noting_lost_connection(run):
        _select("set_config('soak.nonce', %s, false)", run.nonce)
        time.sleep(WAIT_SECONDS)
        found = _select("current_setting('soak.nonce', true)")
    assert found == run.nonce, "Its session was not its own between two raw queries."
    return run.nonce


def _select(expression, *params):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {expression}", params)
        return cursor.fetchone()[0]


def draft_and_roll_back():
    run = note_run()
    with noting_lost_connection(run), transaction.atomic():
        draft = Entry.objects.create(label=f"A draft of {run.step}")
        time.sleep(WAIT_SECONDS)
        assert Entry.objects.filter(pk=draft.pk).exists(), "It left its transaction."
        transaction.set_rollback(True)
    return run.nonce


def book_slowly(number):
    nonce = mix.book(number, 0)
    time.sleep(WAIT_SECONDS)
    return nonce


@workflow("soak-lookup")
def lookup(event, step):
    seen(step.do("look up", read_round_a_wait, event.payload))
    return event.payload


@workflow("soak-survey")
def survey(event, step):
    def look_up(number):
        seen(step.do("look up", read_round_a_wait, number))

    step.map("accounts", look_up, range(event.payload), limit=event.payload)
    return event.payload


@workflow("soak-raw-sql")
async def raw_sql(event, step):
    seen(await step.do("use the session", use_the_session))


@workflow("soak-transactions")
def transactions(event, step):
    seen(step.do("draft", draft_and_roll_back))
    seen(step.atomic("book", book_slowly, event.payload))
    return event.payload


mix.MIX |= {
    lookup: mix.Kind(3, lambda random: random.randrange(mix.ACCOUNTS)),
    survey: mix.Kind(0.2, lambda random: random.randint(30, 60)),
    raw_sql: mix.Kind(1.5, lambda random: None),
    transactions: mix.Kind(1, lambda random: random.randrange(mix.ACCOUNTS)),
}
