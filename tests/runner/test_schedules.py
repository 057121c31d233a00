import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from django_workflows.models import WorkflowInstance, WorkflowSchedule
from tests.support.journal import Journal
from tests.support.waiting import eventually

NEW_YORK = ZoneInfo("America/New_York")
CLOCK = Journal("clock")


@pytest.fixture
def start_runners(start_runner):
    def start(count, schedules, *args):
        options = {
            "modules": ["tests.runner.scheduled"],
            "env": {"SCHEDULES": json.dumps(schedules)},
            # A jump of the shared clock must not look like a runner's death.
            "workflows_settings": {"POLL_INTERVAL": "20 ms", "RUNNER_TIMEOUT": "1 day"},
        }
        runners = [start_runner(*args, **options) for _ in range(count)]
        for runner in runners:
            runner.wait_for_log("started", timeout=60)
        return runners

    return start


def slots(journal, name):
    return sorted(slot for each, slot in journal.lines() if each == name)


def all_done():
    return not WorkflowInstance.objects.exclude(status="complete").exists()


def test_three_runners_fire_each_slot_once(start_runners, journal):
    runners = start_runners(3, {"all": "* * * * * *"})
    seen = len(journal.lines())

    def prune_and_count():
        # With no instance left to clash with, a second firing would show.
        WorkflowInstance.objects.filter(status="complete").delete()
        return len(journal.lines()) >= seen + 3

    eventually(prune_and_count)
    WorkflowSchedule.objects.pause()
    eventually(all_done)

    fired = slots(journal, "all")
    assert fired == [fired[0] + second for second in range(len(fired))]
    assert WorkflowSchedule.objects.get().last_run_at.timestamp() == fired[-1]
    assert not [runner.log for runner in runners if "ERROR" in runner.log]


SPRING = {
    "@hourly": ["00:00 EST", "01:00 EST", *(f"0{hour}:00 EDT" for hour in range(3, 9))],
    "30 1 * * *": ["01:30 EST"],
    "30 2 * * *": ["03:00 EDT"],
    "0 6 * * *": ["06:00 EDT"],
}
AUTUMN = {
    "@hourly": ["00:00 EDT", "01:00 EDT", *(f"0{hour}:00 EST" for hour in range(1, 7))],
    "30 1 * * *": ["01:30 EDT"],
    "30 2 * * *": ["02:30 EST"],
    "0 6 * * *": ["06:00 EST"],
}


@pytest.mark.parametrize(("day", "expected"), [("2026-03-08", SPRING), ("2026-11-01", AUTUMN)])
def test_two_runners_cross_a_clock_change_in_new_york(start_runners, journal, day, expected):
    midnight = datetime.fromisoformat(day).replace(tzinfo=NEW_YORK).timestamp()
    names = {expression: expression.replace("@", "") for expression in expected}
    CLOCK.record(midnight - 600)
    start_runners(2, {name: expression for expression, name in names.items()})
    eventually(lambda: WorkflowSchedule.objects.count() == len(names))

    for minutes in range(10, 8 * 60, 20):
        CLOCK.record(now := midnight + minutes * 60)
        due = WorkflowSchedule.objects.filter(next_run_at__lte=datetime.fromtimestamp(now, UTC))
        eventually(lambda due=due: not due.exists())
    eventually(all_done)

    for expression, name in names.items():
        fired = [datetime.fromtimestamp(slot, NEW_YORK) for slot in slots(journal, name)]
        assert [f"{slot:%H:%M %Z}" for slot in fired] == expected[expression]


def test_a_burst_runs_what_is_due_and_leaves_other_schedules_alone(start_runners, journal):
    noon = datetime(2026, 6, 1, 12, tzinfo=NEW_YORK).timestamp()
    for now, schedules in [
        (noon - 60, {"all": "@hourly", "other": "@hourly"}),
        (noon + 3600, {"all": "@hourly"}),
    ]:
        CLOCK.record(now)
        assert start_runners(1, schedules, "--burst")[0].wait() == 0

    assert sorted(journal.lines()) == [["all", noon], ["all", noon + 3600]]
    assert WorkflowSchedule.objects.get(name="other").next_run_at.timestamp() == noon
