from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from types import SimpleNamespace
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from django.core.checks import run_checks
from hypothesis import given
from hypothesis import strategies as st

from django_workflows import (
    InvalidName,
    Trigger,
    WorkflowNotFound,
    WorkflowUsageError,
    schedule,
    workflow,
)
from django_workflows.db import clock
from django_workflows.models import WorkflowInstance, WorkflowSchedule
from django_workflows.models.tables import caller_session
from django_workflows.registry import registry
from django_workflows.runner.maintenance.schedules import CronScheduler
from django_workflows.values.cron import Cron

MIDNIGHT = datetime(2026, 6, 1, tzinfo=UTC)


@dataclass
class Report:
    kind: str
    ticket: UUID = field(default_factory=uuid4)


@pytest.fixture
def job(empty_registry):
    return workflow("job")(lambda event, step: event.scheduled_for)


@pytest.fixture
def at(db, monkeypatch):
    """`at(hours, *runners)` sets the clock, and has each runner look at its schedules."""

    def at(hours, *runners, since=MIDNIGHT):
        now = since.timestamp() + hours * 3600
        monkeypatch.setattr(clock, "simulation", SimpleNamespace(now=lambda: now))
        for each in runners:
            each.fire_due(caller_session())

    return at


def runner(expression, params=None, name="tick", **options):
    """The cron scheduler of a runner whose code has this schedule."""
    schedule(name, expression, "job", params, **options)
    return CronScheduler([registry.schedules[name]], lambda: None)


def fired():
    """The slots of all instances, in hours from midnight."""
    slots = WorkflowInstance.objects.order_by("pk").values_list("scheduled_for", flat=True)
    return [(slot - MIDNIGHT) / timedelta(hours=1) for slot in slots]


@pytest.mark.parametrize(("catch_up", "hours"), [(False, [1, 5]), (True, [1, 2, 3, 4, 5])])
def test_after_downtime(job, at, catch_up, hours):
    hourly = runner("@hourly", catch_up=catch_up)
    for hour in (0.5, 0.9, 1, 1, 5.5):
        at(hour, hourly)
    assert fired() == hours
    row = WorkflowSchedule.objects.get()
    assert (row.last_run_at.hour, row.next_run_at.hour) == (5, 6)


def test_a_long_catch_up_is_whole(job, at):
    hourly = runner("@hourly", catch_up=True)
    at(0, hourly)
    at(210, hourly)
    assert fired() == list(range(1, 211))


def test_ten_years_of_missed_seconds_fire_once(job, at):
    often = runner("* * * * * *")
    at(0, often)
    at(87_600, often)
    assert fired() == [87_600]


def test_a_pruned_slot_does_not_fire_again(job, at):
    hourly = runner("@hourly")
    at(0.5, hourly)
    at(1, hourly)
    assert job.get("tick@2026-06-01T01:00:00Z").delete()
    at(1.5, hourly, runner("@hourly"))
    assert fired() == []


@pytest.mark.parametrize(("overlap", "hours"), [("allow", [1, 2, 3]), ("skip", [1, 3])])
def test_overlap(job, at, overlap, hours):
    hourly, namesake = runner("@hourly", overlap=overlap), runner("30 0 * * *", name="TICK")
    at(0.1, hourly, namesake)
    at(0.5, namesake)
    at(1, hourly)
    at(2, hourly)
    WorkflowSchedule.objects.get(name="tick").instances.terminate()
    at(3, hourly)
    assert fired() == [0.5, *hours]


def test_a_changed_expression_takes_effect_from_now(job, at):
    at(0.1, runner("0 9 * * *", catch_up=True))
    hourly = runner("@hourly", catch_up=True)
    at(10.5, hourly)
    assert fired() == []
    at(11, hourly)
    assert fired() == [11]


def test_changed_params_lose_no_slot(job, at):
    at(0.5, runner("@hourly", "old"))
    at(1.5, runner("@hourly", "new"))
    assert (fired(), WorkflowInstance.objects.get().params) == ([1], "new")


def test_during_a_rolling_deploy_only_the_newer_code_fires(job, at):
    old = runner("* * * * *", "old")
    at(0, old)
    new = runner("*/2 * * * *", "new")
    for second in range(5, 250, 10):
        # An older runner that restarts must not win the schedule back.
        at(second / 3600, old, new, runner("* * * * *", "old"))
    instances = WorkflowInstance.objects.order_by("pk")
    assert [(each.scheduled_for.minute, each.params) for each in instances] == [
        (2, "new"),
        (4, "new"),
    ]


def test_a_rollback_takes_over_once_the_newer_runners_are_gone(job, at):
    old, new = runner("@hourly"), runner("@daily")
    at(0.5, old, new, old)
    assert WorkflowSchedule.objects.get().expression == "@daily"
    at(0.6, old)
    at(1, old)
    assert (WorkflowSchedule.objects.get().expression, fired()) == ("@hourly", [1])


def test_a_pause_outlasts_a_deploy_and_its_slots_never_fire(job, at):
    at(0.5, runner("@daily", catch_up=True))
    row = WorkflowSchedule.objects.get()
    row.pause()
    hourly = runner("@hourly", catch_up=True)
    at(30.5, hourly)
    assert (row.paused, row.next_run_at, fired()) == (True, None, [])
    row.resume()
    at(31.5)
    row.resume()
    at(31.5, hourly)
    assert (row.paused, fired()) == (False, [31])


def test_run_now_starts_an_extra_instance(job, at):
    hourly = runner("@hourly", {"kind": "sales"})
    at(0.5, hourly)
    row = WorkflowSchedule.objects.get()
    first, second = row.run_now(), row.run_now()
    at(1, hourly)
    assert (first.params, first != second, fired()) == ({"kind": "sales"}, True, [0.5, 0.5, 1])
    assert row.instances.count() == 3

    registry.schedules.clear()
    with pytest.raises(WorkflowNotFound, match="no longer in the code"):
        row.run_now()


def test_each_slot_validates_its_params_and_a_bad_schedule_stops_no_other(
    empty_registry, at, caplog
):
    @workflow("job")
    def job(event: Trigger[Report], step): ...

    schedule("bad expression", "soon", job)
    schedule("bad params", "@hourly", job, {})
    schedule("good", "@hourly", job, {"kind": "sales"})
    everything = CronScheduler(registry.schedules.values(), lambda: None)
    for hour in (0.5, 1, 2):
        at(hour, everything)

    assert len({each.params.ticket for each in WorkflowInstance.objects.all()}) == 2
    assert "'bad expression' cannot run" in caplog.text
    assert caplog.text.count("'bad params' could not start") == 2


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_repeated_hour_in_the_default_zone(job, at, settings, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "America/New_York", use_tz
    hourly = runner("@hourly")
    for quarter in range(17):
        at(quarter / 4, hourly, since=datetime(2026, 11, 1, 4, tzinfo=UTC))
    ids = WorkflowInstance.objects.order_by("pk").values_list("instance_id", flat=True)
    assert list(ids) == [f"tick@2026-11-01T0{hour}:00:00Z" for hour in (5, 6, 7, 8)]
    assert WorkflowSchedule.objects.get().zone == "America/New_York"


def test_the_harness_fires_schedules_only_when_asked(job, harness):
    schedule("tick", "@hourly", job)
    schedule("unasked", "@hourly", job)
    harness.advance("3 h")
    assert not WorkflowInstance.objects.exists()

    harness.enable_schedules("tick")
    harness.advance("3 h")
    outputs = [each.output for each in WorkflowInstance.objects.order_by("pk")]
    assert outputs == [outputs[0].replace(minute=0) + timedelta(hours=n) for n in range(3)]
    with pytest.raises(WorkflowUsageError, match="Defined: tick, unasked"):
        harness.enable_schedules("tock")


def test_schedules_do_not_keep_the_harness_waiting_for_ever(job, harness):
    schedule("tick", "@hourly", job)
    harness.enable_schedules()
    waiter = workflow("waiter")(lambda event, step: step.wait_for_event("w", type="never"))
    with pytest.raises(TimeoutError):
        waiter.start().result()
    assert WorkflowInstance.objects.count() == 1


@pytest.mark.parametrize(
    ("change", "id", "words"),
    [
        ({"expression": "61 * * * *"}, "E111", "bad minute"),
        ({"expression": "* * *"}, "E111", "wrong number of fields"),
        ({"expression": "@reboot"}, "E111", "no such nickname"),
        ({"expression": "0 0 30 2 *"}, "E111", "day-of-month"),
        ({"expression": "0 0 */31 2 MON#5"}, "E111", "no date ever matches"),
        ({"expression": timedelta(hours=1)}, "E111", "not text"),
        ({"timezone": "Mars/Olympus"}, "E112", "IANA"),
        ({"timezone": "America"}, "E112", "IANA"),
        ({"timezone": "/UTC"}, "E112", "IANA"),
        ({"workflow": "jbo"}, "E113", "no workflow named 'jbo'"),
        ({"workflow": print}, "E113", "no workflow named"),
        ({"params": {"kind": 1}}, "E114", "kind"),
        ({"overlap": "queue"}, "E115", "'allow' or 'skip'"),
    ],
)
def test_a_bad_schedule_fails_the_system_check(empty_registry, change, id, words):
    @workflow("job")
    def job(event: Trigger[Report], step): ...

    schedule("tick", **{"expression": "@daily", "workflow": job, "params": Report("a")} | change)
    (error,) = run_checks(tags=["workflows"])
    assert (error.id[-4:], error.is_serious()) == (id, True)
    assert words in error.msg
    assert __file__ in error.hint


def test_names_are_unique_and_fit_in_an_id(job):
    schedule("tick", "@daily", job)
    schedule("tick", "@hourly", job)
    assert [each.id[-4:] for each in run_checks(tags=["workflows"])] == ["E116"]
    for name in ("a/b", "a@b", "x" * 201, ""):
        with pytest.raises(InvalidName):
            schedule(name, "@daily", job)


@pytest.mark.parametrize(
    ("expression", "zone", "slot"),
    [
        (" @Daily\r\n", "utc", "2026-06-02T00:00"),
        ("@midnight", UTC, "2026-06-02T00:00"),
        ("@weekly", "UTC", "2026-06-07T00:00"),
        ("@monthly", "UTC", "2026-07-01T00:00"),
        ("@yearly", "UTC", "2027-01-01T00:00"),
        ("@annually", "UTC", "2027-01-01T00:00"),
        ("0\t9  * * tue-Fri", " america/new york ", "2026-06-02T13:00"),
        ("0 9 L * *", ZoneInfo("Asia/Kolkata"), "2026-06-30T03:30"),
    ],
)
def test_expressions_and_zones_as_people_write_them(expression, zone, slot):
    expected = datetime.fromisoformat(slot).replace(tzinfo=UTC)
    assert Cron(expression, zone).next_after(MIDNIGHT.timestamp()) == expected.timestamp()


@given(
    st.sampled_from(["@hourly", "30 1 * * *", "30 2 * * *", "*/20 1,2 * * *", "15,45 1-2 * * *"]),
    st.sampled_from([datetime(2026, 3, 8, 5, tzinfo=UTC), datetime(2026, 11, 1, 4, tzinfo=UTC)]),
    st.floats(0, 5 * 3600),
)
def test_the_slots_are_the_same_from_wherever_one_looks(expression, midnight, seconds):
    cron, now = Cron(expression, "America/New_York"), midnight.timestamp() + seconds
    slots = list(islice(cron.slots_after(midnight.timestamp() - 86_400), 60))
    assert cron.next_after(now) == min(slot for slot in slots if slot > now)
    assert cron.latest_between(slots[0], now) == max(slot for slot in slots if slot <= now)
