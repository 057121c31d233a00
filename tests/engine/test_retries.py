import asyncio
import time
from itertools import pairwise

import pytest

from django_workflows import (
    NonRetryableError,
    Retries,
    RetryAfter,
    StepTimeoutError,
    WaitForEventTimeoutError,
    current_tx,
    workflow,
)
from tests.support.probes import (
    Declined,
    Flaky,
    assert_errored,
    fresh,
    history,
    write,
    written,
)


class Hopeless(NonRetryableError):
    pass


def delays(instance):
    starts = [failure["started_at"] for failure in instance.steps.get().failures]
    return [round((later - earlier).total_seconds(), 3) for earlier, later in pairwise(starts)]


def test_there_is_one_attempt_by_default(run):
    callback = Flaky()

    @run
    async def instance(event, step):
        await step.do("work", callback)

    assert instance.error == {"name": "Declined", "message": "no"}
    stored = instance.steps.get()
    assert (stored.status, stored.attempts, stored.error) == ("errored", 1, instance.error)
    assert callback.calls == 1


@pytest.mark.parametrize("kind", ["do", "atomic"])
@pytest.mark.parametrize(
    ("retries", "expected"),
    [
        (Retries(0, "5 s"), []),
        (Retries(3, "5 s"), [5, 5, 5]),
        (Retries(3, "5 s", backoff="linear"), [5, 10, 15]),
        (Retries(4, "5 s", backoff="exponential"), [5, 10, 20, 40]),
        (Retries(4, "5 s", backoff="exponential", max_delay="12 s"), [5, 10, 12, 12]),
    ],
)
def test_delays(run, workflow_harness, kind, retries, expected):
    @run
    async def instance(event, step):
        await getattr(step, kind)("work", Flaky(), retries=retries)

    workflow_harness.advance("1 h")
    assert_errored(instance, "Declined")
    assert delays(instance) == expected
    assert instance.steps.get().attempts == len(expected) + 1


def test_jitter_spreads_delays_below_their_bound(run, workflow_harness):
    @run
    async def instance(event, step):
        await step.do("work", Flaky(), retries=Retries(10, "10 s", jitter=True))

    workflow_harness.advance("1 h")
    assert len(set(delays(instance))) > 5
    assert all(5 <= delay <= 10 for delay in delays(instance))


def test_exponential_delays_never_overflow(run):
    callback = Flaky(80)

    @run
    async def instance(event, step):
        retries = Retries(10**6, "1 day", backoff="exponential")
        return await step.do("work", callback, retries=retries)

    assert instance.result() == 81


def test_a_delay_is_durable(run, workflow_harness):
    callback = Flaky(1)

    @run
    async def instance(event, step):
        return await step.do("work", callback, retries=Retries(1, "1 h"))

    instance.send_event("wakes it early")
    workflow_harness.advance("59 min")
    stored = instance.steps.get()
    assert (fresh(instance).status, stored.status, callback.calls) == ("waiting", "waiting", 1)
    assert stored.error["name"] == "Declined"
    workflow_harness.advance("1 min")
    stored.refresh_from_db()
    assert (fresh(instance).output, stored.attempts, stored.error) == (2, 2, None)
    assert [failure["attempt"] for failure in stored.failures] == [1]


def test_a_steps_policy_overrides_the_workflows(run):
    default, own = Flaky(2), Flaky()

    async def body(event, step):
        await step.do("default", default)
        await step.do("own", own, retries=Retries(0, "0 s"))

    assert_errored(run(body, retries=Retries(2, "0 s")), "Declined")
    assert (default.calls, own.calls) == (3, 1)


@pytest.mark.parametrize("error", [NonRetryableError("no"), Hopeless("no")])
def test_a_non_retryable_error_ends_the_step(run, error):
    callback = Flaky(error=error)

    @run
    async def instance(event, step):
        await step.do("work", callback, retries=Retries(5, "0 s"))

    assert_errored(instance, type(error).__name__)
    assert callback.calls == 1


def test_retry_after_picks_the_delay_and_uses_an_attempt(run, workflow_harness):
    @run
    async def instance(event, step):
        await step.do("work", Flaky(error=RetryAfter("7 min")), retries=Retries(2, "1 s"))

    workflow_harness.advance("1 h")
    assert delays(instance) == [420, 420]
    assert_errored(instance, "RetryAfter")


def test_entering_a_suspended_parent_again_uses_no_attempt(define, harness):
    attempts = []

    @define
    async def flow(event, step):
        async def outer():
            attempts.append(current_tx().attempt)
            for _ in range(3):
                await step.sleep("nap", "1 s")

        await step.do("outer", outer)

    instance = flow.start()
    instance.result()
    assert len(attempts) > 3
    assert set(attempts) == {instance.steps.get(key="do:outer").attempts} == {1}


def test_a_parents_retry_reruns_only_its_failed_callbacks(define, harness):
    done, flaky = Flaky(0), Flaky(3)

    @define
    async def flow(event, step):
        async def outer():
            await step.do("done", done)
            with pytest.raises(WaitForEventTimeoutError):
                await step.wait_for_event("w", type="go", timeout="1 h")
            return await step.do("flaky", flaky, retries=Retries(1, "1 s"))

        began = await step.now("began")
        result = await step.do("outer", outer, retries=Retries(1, "1 min"))
        return result, (await step.now("ended") - began).total_seconds()

    assert flow.start().result() == (4, 3600 + 1 + 60 + 1)
    assert done.calls == 1


@pytest.mark.parametrize("kind", ["do", "atomic"])
def test_a_slow_attempt_times_out_and_loses_its_queued_writes(run, kind):
    def callback():
        tx = current_tx()
        tx.mutate(write, f"attempt {tx.attempt}")
        time.sleep(0.5 if tx.attempt == 1 else 0)
        return tx.attempt

    @run
    async def instance(event, step):
        call = getattr(step, kind)
        return await call("work", callback, timeout="300 ms", retries=Retries(1, "0 s"))

    assert instance.output == 2
    assert written() == ["attempt 2"]
    assert [each["name"] for each in instance.steps.get().failures] == ["StepTimeoutError"]


def test_an_async_callback_is_cancelled_at_its_timeout(workflow_harness):
    cancelled = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    @workflow("hangs")
    async def flow(event, step):
        try:
            await step.do("work", hang, timeout="20 ms")
        except StepTimeoutError as error:
            return str(error)

    assert "0.02 s" in flow.start().result()
    assert cancelled == [True]


def test_an_async_callback_that_ignores_its_cancellation_has_still_timed_out(workflow_harness):
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            current_tx().mutate(write, "late")
            return "late"

    @workflow("stubborn")
    async def flow(event, step):
        await step.do("work", stubborn, timeout="20 ms")

    instance = flow.start()
    workflow_harness.run_until_idle()
    assert_errored(instance, "StepTimeoutError")
    assert written() == []


def test_a_callbacks_own_timeout_error_is_not_the_steps(run):
    @run
    async def instance(event, step):
        await step.do("work", Flaky(error=TimeoutError("socket")), timeout="1 min")

    assert_errored(instance, "TimeoutError", "socket")


def test_a_nested_sleep_does_not_count_against_the_timeout(run):
    @run
    async def instance(event, step):
        async def outer():
            await step.sleep("nap", "1 day")

        await step.do("outer", outer, timeout="1 min")

    assert instance.result() is None
    assert set(history(instance).values()) == {"completed"}


def test_an_error_in_the_body_is_not_retried(run):
    passages = []

    async def body(event, step):
        passages.append(1)
        raise Declined("bug")

    assert_errored(run(body, retries=Retries(3, "0 s")), "Declined", "bug")
    assert passages == [1]
