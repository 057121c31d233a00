"""Each undocumented part of asgiref that the package uses still does what it is used for."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest
from asgiref.sync import sync_to_async
from django.utils import timezone, translation

from django_workflows.internals import asgiref as internals


def locale():
    return translation.get_language(), timezone.get_current_timezone_name()


def test_the_language_and_time_zone_follow_a_context_to_another_thread():
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        context = copy_context()
    with ThreadPoolExecutor(1) as thread:
        before = thread.submit(locale).result()
        inside = thread.submit(internals.run_in_context, context, locale).result()
        after = thread.submit(locale).result()
    assert inside == ("fr", "Asia/Tokyo") != before == after


def test_changes_stay_in_the_given_context():
    variable, context = ContextVar("variable", default="unset"), copy_context()
    internals.run_in_context(context, lambda: variable.set("set"))
    assert (context[variable], variable.get()) == ("set", "unset")


@pytest.mark.parametrize("thread_sensitive", [True, False])
def test_sync_to_async_hands_its_shared_thread_to_the_running_loop(thread_sensitive):
    executors = []

    class Loop(asyncio.SelectorEventLoop):
        def run_in_executor(self, executor, *call):
            executors.append(executor)
            return super().run_in_executor(None, *call)

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(sync_to_async(int, thread_sensitive=thread_sensitive)("7")) == 7
    assert list(map(internals.is_shared_orm_thread, executors)) == [thread_sensitive]
