"""Sleeps last their true time, whatever the zone and the runner's own clock say."""

import os
import time
from datetime import datetime, timedelta

import pytest
import time_machine
from django.utils import timezone

from django_workflows import workflow
from django_workflows.db import clock

from .props import GATE, PATIENCE, RUNS, abc, has_joined

NAP = 1.0
# Not timing: a zone or a clock that was wrongly taken in would add half an hour or more.
LONGEST = 30


class ShiftedClock:
    """Stands in for the database's, which a test cannot set."""

    offset = 0.0

    def now(self):
        return time.time() + self.offset


if hours := os.environ.get("TEST_CLOCK_AHEAD"):
    time_machine.travel(time.time() + int(hours) * 3600).start()


@workflow("faults-napper")
def napper(event, step):
    marks = [step.do("mark", time.monotonic)]
    step.sleep("for", f"{NAP} s")
    marks.append(step.do("mark", time.monotonic))
    step.sleep_until("until", step.now("now") + timedelta(seconds=NAP))
    return [*marks, step.do("mark", time.monotonic)], step.do("wall", timezone.now)


def assert_true_naps(marks):
    first, second, third = marks
    assert NAP * 0.95 < second - first < LONGEST
    assert NAP * 0.95 < third - second < LONGEST


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_without_use_tz(runner, zone):
    process = runner(django={"USE_TZ": False, "TIME_ZONE": zone})
    instance = napper.start()
    marks, wall = instance.result(PATIENCE)
    assert wall.tzinfo is None
    assert_true_naps(marks)
    assert abs(timezone.now() - instance.completed_at).total_seconds() < LONGEST
    assert has_joined(process)


@workflow("faults-across")
def across(event, step):
    def set_clock():
        clock.simulation.offset = datetime.fromisoformat(event.payload).timestamp() - time.time()
        clock.simulation.offset -= NAP * 2
        # Long enough for a heartbeat, at which the runner reads the clock.
        time.sleep(NAP)

    step.do("set the clock", set_clock)
    before, started = step.now("before"), step.do("mark", time.monotonic)
    step.sleep("across", f"{NAP * 2} s")
    return step.do("mark", time.monotonic) - started, before, step.now("after")


if os.environ.get("TEST_SHIFT_CLOCK"):
    clock.simulation = ShiftedClock()


@pytest.mark.parametrize(
    ("change", "hours"), [("2100-03-14T07:00Z", (1, 3)), ("2100-11-07T06:00Z", (1, 1))]
)
def test_sleep_across_a_clock_change(runner, change, hours):
    instance = across.start(change)
    runner(
        django={"USE_TZ": False, "TIME_ZONE": "America/New_York"},
        env={"TEST_SHIFT_CLOCK": "1"},
        RUNNER_TIMEOUT="1 s",
    )
    elapsed, before, after = instance.result(PATIENCE)
    assert NAP * 2 * 0.95 < elapsed < LONGEST
    assert (before.hour, after.hour, after.minute) == (*hours, 0)


@pytest.mark.postgres
@pytest.mark.parametrize("hours", [1, -1])
def test_runner_whose_clock_is_an_hour_off(runner, hours):
    right = runner("--concurrency=1")
    held = abc.start()
    GATE.wait_until_reached()
    wrong = runner(env={"TEST_CLOCK_AHEAD": str(hours)})

    marks, wall = napper.start().result(PATIENCE)
    assert round((wall - timezone.now()) / timedelta(hours=1)) == hours
    assert_true_naps(marks)
    GATE.open()
    assert held.result(PATIENCE) == [right.pid] * 3
    assert RUNS.lines() == ["A", "B", "C"]
    assert "taken for dead" not in right.log + wrong.log
