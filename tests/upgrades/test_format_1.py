"""Instances that release 0.1 left in flight are migrated, and finish on this code.

`workflows.py` has the cases, and `generate.py` says how their rows were made. All of them finish
together, once, in a database of their own. The tests then judge each instance.
"""

import hashlib
import os
from datetime import UTC, datetime
from uuid import UUID

import django
import pytest
from django.db import connection

from .database import read_data, rows_of, run_stage

DATA = read_data(connection.vendor)
INSTANCES = {
    DATA["tasks"].get(row["instance_id"], row["instance_id"]): row
    for row in rows_of(DATA, "django_workflows_instance")
}
STEPS = rows_of(DATA, "django_workflows_step")


def released_key(id, step_key):
    """The idempotency key that the release gave out, and that outside services have stored."""
    row = INSTANCES[id]
    created = datetime.fromisoformat(row["created_at"]).replace(tzinfo=UTC).timestamp()
    identity = f"{row['id']}/{created:.6f}/{row['run_generation']}/{step_key}"
    return str(UUID(bytes=hashlib.sha256(identity.encode()).digest()[:16], version=4))


def corrected(id, ending, calls, writes):
    calls = [[label, attempt, released_key(id, key)] for label, attempt, key in calls]
    return {id: {"ending": {"run": 1, **ending}, "calls": calls, "writes": writes}}


# The release itself finishes these wrongly, so what it did cannot be what to expect.
CORRECTIONS = {
    # It refuses the duration, which is negative by now, before it looks the sleep up.
    **corrected(
        "asleep-by-the-clock-plain",
        {"status": "complete", "output": "'last'"},
        calls=[("last", 1, "do:last")],
        writes=["last"],
    ),
    **corrected(
        "asleep-by-the-clock-async",
        {"status": "complete", "output": "'last'"},
        calls=[("last", 1, "do:last")],
        writes=["last"],
    ),
    # It needs a retry for each failure. Here the first finds them all, and the second runs them.
    **corrected(
        "errored-gather-two-retries-async",
        {"status": "complete", "output": "['a', 'b', 'c']"},
        calls=[(name, 2, f"do:{name}") for name in "abc"],
        writes=["a", "b", "c"],
    ),
    # It ships the first parcel twice, and the second never.
    **corrected(
        "asyncio-sleep-decided-an-order-async",
        {"status": "complete", "output": "['ship a', 'ship b']"},
        calls=[("ship b", 1, "do:ship#1")],
        writes=["a", "ship a", "ship b"],
    ),
    # It never comes by the charge on replay, and so never undoes it.
    **corrected(
        "asyncio-sleep-before-a-failed-undo-async",
        {"status": "errored", "error": "NonRetryableError"},
        calls=[("ship", 2, "do:ship"), ("undo charge", 1, "do:charge>undo:charge")],
        writes=["charge", "undo charge"],
    ),
}
EXPECTED = DATA["expected"] | CORRECTIONS


def marks(id):
    if id in DATA["tasks"].values():
        return [pytest.mark.skipif(django.VERSION < (6, 0), reason="needs Django 6.0")]
    return []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    server_url = os.environ["DATABASE_URL"] if connection.vendor == "postgresql" else ""
    directory = tmp_path_factory.mktemp("upgrade")
    report = run_stage("finish", server_url, directory, env={"TEST_UPGRADED": "1"})
    return report | {"log": (directory / "runner.log").read_text(errors="replace").splitlines()}


def in_no_order(calls):
    """A callback that holds steps is entered as often as it is suspended, which is no promise."""
    entered = {tuple(call) for call in calls if call[0] == "enter"}
    return sorted([*entered, *(tuple(call) for call in calls if call[0] != "enter")])


def undone(calls):
    return [label for label, _attempt, _key in calls if label.startswith("undo")]


def old_steps(id):
    return [
        step for step in STEPS if id in INSTANCES and step["instance_id"] == INSTANCES[id]["id"]
    ]


def completed_keys(id):
    return {
        released_key(id, each["key"]) for each in old_steps(id) if each["status"] == "completed"
    }


def explain(report, id):
    """Pytest shows this only for an instance that failed."""
    steps = (f"{each['key']}: {each['status']}, {each['attempts']}" for each in old_steps(id))
    print("Steps before:", *steps, sep="\n  ")
    print("Calls before:", *(call[1:] for call in DATA["calls"] if call[0] == id), sep="\n  ")
    print("Calls after:", *report["outcomes"][id]["calls"], sep="\n  ")
    print("Now", report["notes"][id]["diagnosis"])
    print(*(line for line in report["log"] if f"/{id}:" in line), sep="\n")


@pytest.mark.parametrize("id", [pytest.param(id, marks=marks(id)) for id in EXPECTED])
def test_an_instance_finishes(report, id):
    expected, outcome, notes = EXPECTED[id], report["outcomes"][id], report["notes"][id]
    explain(report, id)

    assert notes["problem"] is None
    assert outcome["ending"] == expected["ending"]
    recorded = completed_keys(id)
    assert [call for call in outcome["calls"] if call[2] in recorded] == []
    assert in_no_order(outcome["calls"]) == in_no_order(expected["calls"])
    assert undone(outcome["calls"]) == undone(expected["calls"])
    assert outcome["writes"] == expected["writes"]
    assert notes["unreached"] == []


def test_no_other_instance_is_made_or_left(report):
    """Hook calls, for one, are deleted once they have succeeded."""
    others = {
        id: notes["diagnosis"]
        for id, notes in report["notes"].items()
        if id not in EXPECTED and id not in DATA["tasks"] and notes["workflow"] != "scheduled"
    }
    assert others == {}


def test_schedules_go_on_from_where_they_were(report):
    yearly, skipping, paused = map(report["schedules"].get, ["yearly", "skipping", "paused"])
    latest = f"yearly@{yearly['next_year'] - 1}-01-01T00:00:00Z"

    assert yearly["slots"] == ["yearly@2001-01-01T00:00:00Z", latest]
    assert report["outcomes"][latest]["ending"]["status"] == "complete"
    assert skipping["slots"] == ["skipping@2001-01-01T00:00:00Z"]
    assert skipping["next_year"] == yearly["next_year"]
    assert paused["slots"] == ["paused@2001-01-01T00:00:00Z"]
    assert paused["paused"]


def test_the_stored_keys_are_those_that_the_release_gave_out():
    """Were `released_key` wrong, the search for repeated steps would find nothing."""
    first_calls = [call for call in DATA["calls"] if call[:2] == ["killed-plain", "first"]]
    assert {call[3] for call in first_calls} == completed_keys("killed-plain") != set()
