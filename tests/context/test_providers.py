"""What carries providers' values, and what a bad provider does."""

import asyncio
from datetime import timedelta
from datetime import timezone as fixed_zone

import pytest
from django.core import checks
from django.utils import timezone, translation

from django_workflows import Retries, UnstorableValue, on_terminal, workflow
from django_workflows.models import WorkflowInstance
from tests.support.flavours import in_both_flavours
from tests.support.journal import Journal
from tests.support.probes import assert_errored, fresh

from .providers import Fragile, Incomplete, Middleware, NoManager, Region, Tenant, named, tenant

runs, broken = Journal(), Journal("broken")


def note(place):
    runs.record([place, tenant.capture()])


@pytest.fixture
def provide(settings, journal):
    def provide(*classes):
        settings.WORKFLOWS = {"CONTEXT": named(*classes)}

    return provide


@workflow("context.child")
def child(event, step):
    step.do("note", note, event.payload)


@in_both_flavours("context.parent")
async def parent(event, step):
    await step.start("same", child, "same")
    with tenant.enter("b"):
        await step.invoke("other", child, "other")
    await step.do("note", note, "parent")


def test_children_take_on_the_values_of_their_step_call(run_all, provide, flavour):
    provide(Tenant)
    with tenant.enter("a"):
        parent[flavour].start()
    run_all()
    assert sorted(runs.lines()) == [["other", "b"], ["parent", "a"], ["same", "a"]]


def test_a_batch_a_restart_and_a_hook_keep_the_starters_values(workflow_harness, provide):
    provide(Tenant)
    on_terminal(lambda transition: note("hook"))
    with tenant.enter("a"):
        child.start_batch([{"params": "first"}])
    with tenant.enter("b"):
        workflow_harness.run_until_idle()
        WorkflowInstance.objects.get().restart()
        workflow_harness.run_until_idle()
    assert runs.lines() == [["first", "a"], ["hook", "a"]] * 2


def test_a_provider_with_nothing_stored_gets_none(workflow_harness, provide):
    provide(Region)
    child.start("later")
    provide(Region, Tenant)
    with tenant.enter("b"):
        workflow_harness.run_until_idle()
    assert runs.lines() == [["later", None]]


def test_without_its_provider_the_starters_language_stays_behind(run):
    with translation.override("de"), timezone.override("Asia/Tokyo"):

        @run
        async def instance(event, step):
            return [translation.get_language(), timezone.get_current_timezone_name()]

    assert instance.output == ["en-us", "UTC"]


def test_a_fixed_offset_is_carried(run, settings):
    settings.WORKFLOWS = {"CONTEXT": ["django_workflows.context.TimeZone"]}
    with timezone.override(fixed_zone(timedelta(hours=-3.5))):

        @run
        async def instance(event, step):
            return await step.do("offset", lambda: timezone.localtime().utcoffset())

    assert instance.output == timedelta(hours=-3.5)


def test_a_provider_sees_each_attempt_once_as_middleware(run, provide, workflow_harness):
    provide(Middleware, Tenant)

    async def fail(flavour_waits):
        if flavour_waits:
            await asyncio.sleep(0)
        raise OSError

    @run
    async def instance(event, step):
        waits = type(step).__name__ == "AsyncSteps"
        await step.map("one", lambda _: step.do("do", fail, waits, retries=Retries(1, "1 s")), [0])

    workflow_harness.advance("1 min")
    assert Journal("middleware").lines() == [1, 2]


@in_both_flavours("context.switching")
async def switching(event, step):
    async def branch(name):
        with tenant.enter(name):
            await step.do("note", note, name)
            await step.do("again", note, name)

    await step.map("each", branch, ["b", "c"])


@pytest.mark.parametrize("fault", [["enter", "a"], ["enter", "b"], ["capture", "b"]])
def test_a_provider_that_raises_fails_only_its_instance(run_all, provide, flavour, fault):
    provide(Fragile)
    with tenant.enter("a"):
        instance = switching[flavour].start()
    with tenant.enter("d"):
        other = child.start("d")
    broken.record(fault)
    run_all()
    assert_errored(fresh(instance), "LookupError", f"No tenant {fault[1]}")
    assert fresh(other).status == "complete"

    broken.record("repaired")
    instance.retry_failed_step()
    run_all()
    assert fresh(instance).status == "complete", instance.traceback
    assert sorted(runs.lines()) == [[name, name] for name in "bbccd"]


def test_a_value_that_cannot_be_stored_starts_nothing(db, provide):
    provide(Tenant)
    with tenant.enter(object()), pytest.raises(UnstorableValue, match="context"):
        child.start()
    assert not WorkflowInstance.objects.exists()


def test_an_enter_that_gives_no_context_manager_is_named(workflow_harness, provide):
    provide(NoManager)
    instance = child.start()
    workflow_harness.run_until_idle()
    assert_errored(fresh(instance), "ImproperlyConfigured", "NoManager.enter()", "context manager")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"CONTEXT": ["shop.Missing"]}, "'shop.Missing' cannot be loaded"),
        ({"CONTEXT": named(Incomplete)}, "needs the methods capture() and enter(value)"),
        ({"CONTEXT": "shop.Tenant"}, "valid list"),
        ({"MAX_CONNECTIONS": 5}, "at least 6"),
        ({"MAX_CONNECTIONS": "20"}, "valid integer"),
    ],
)
def test_bad_settings_fail_a_system_check(settings, setting, words):
    settings.WORKFLOWS = setting
    (error,) = [each for each in checks.run_checks(tags=["workflows"]) if each.is_serious()]
    assert words in error.msg
