import pytest
from django.utils import translation

from django_workflows import FailedStepNotRetryable, NonRetryableError, Retries, current_tx
from tests.support.probes import CANCELLED, Calls, Declined, failure, history, status
from tests.testapp.models import Entry

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


async def book(step, calls, labels, **options):
    for label in labels:
        await step.do(label, calls.note, label, undo=calls.undo, **options)


def test_a_failure_undoes_completed_steps_newest_first(run):
    calls = Calls("c")

    @run
    async def instance(event, step):
        await step.do("no undo", calls.note, "kept")
        await book(step, calls, "abcd")

    assert failure(instance) == ("errored", "Declined")
    assert calls == ["kept", "a", "b", "c", "undo b", "undo a"]
    assert history(instance)["do:a>undo:a"] == "completed"
    with pytest.raises(FailedStepNotRetryable):
        instance.retry_failed_step()
    instance.cancel()
    assert failure(instance) == CANCELLED
    assert len(calls) == 6


def test_branches_are_undone_in_the_order_in_which_they_finished(run):
    calls = Calls()

    @run
    async def instance(event, step):
        async def after(hours):
            await step.sleep("nap", f"{hours} h")
            await book(step, calls, [str(hours)])

        await step.map("hours", after, [2, 3, 1])
        raise NonRetryableError("no")

    assert failure(instance) == ("errored", "NonRetryableError")
    assert calls[3:] == ["undo 3", "undo 2", "undo 1"]


def test_a_losers_steps_are_undone_even_behind_a_limit(run):
    calls = Calls()

    @run
    async def instance(event, step):
        def loser():
            return step.all(
                "loser",
                lambda: step.sleep("nap", "2 h"),
                lambda: book(step, calls, "a"),
                lambda: book(step, calls, "b"),
                lambda: book(step, calls, "c"),
                limit=2,
            )

        await step.race("race", loser, lambda: step.sleep("nap", "1 h"))
        await step.wait_for_event("never", type="never", timeout="1 day")

    assert failure(instance) == ("errored", "WaitForEventTimeoutError")
    assert calls == ["a", "b", "c", "undo c", "undo b", "undo a"]


def test_a_childs_failure_undoes(define, run):
    calls = Calls()

    @define
    async def child(event, step):
        raise KeyError("a bug in the child")

    @run
    async def instance(event, step):
        await book(step, calls, "a")
        await step.invoke("child", child)

    assert failure(instance) == ("errored", "WorkflowFailed")
    assert calls == ["a", "undo a"]


@pytest.mark.parametrize("where", ["body", "branch", "handler"])
@pytest.mark.parametrize("remedy", ["retry", "cancel"])
def test_a_bug_undoes_nothing_until_it_is_cancelled(run, where, remedy):
    calls = Calls("fail")
    settings = {}

    @run
    async def instance(event, step):
        await book(step, calls, "ab")
        if where == "branch":
            return (await step.all("all", lambda: settings["missing"]))[0]
        if where == "handler":
            try:
                await step.do("fail", Calls(0).note, 0)
            except Declined:
                return settings["missing"]
        return settings["missing"]

    assert failure(instance) == ("errored", "KeyError")
    assert calls == ["a", "b"]
    if remedy == "retry":
        settings["missing"] = "found"
        instance.retry_failed_step()
        assert (instance.result(), calls) == ("found", ["a", "b"])
    else:
        instance.cancel()
        assert (failure(instance), calls[2:]) == (CANCELLED, ["undo b", "undo a"])


def test_a_cancel_stops_at_a_bug_that_hides_steps_to_undo(run):
    calls = Calls()
    settings = {"key": 1}

    @run
    async def instance(event, step):
        await book(step, calls, "a")
        await step.do("read", int, settings["key"])
        await book(step, calls, "b")
        await step.wait_for_event("never", type="never")

    settings.clear()
    instance.cancel()
    assert (failure(instance), calls) == (("errored", "KeyError"), ["a", "b"])
    settings["key"] = 1
    instance.retry_failed_step()
    assert (failure(instance), calls[2:]) == (CANCELLED, ["undo b", "undo a"])


def test_a_caught_failure_and_a_terminate_undo_nothing(run, harness):
    calls = Calls("b")

    @run
    async def instance(event, step):
        try:
            await book(step, calls, "ab")
        except Declined:
            await step.sleep("nap", "1 h")

    instance.terminate()
    harness.advance("1 day")
    assert calls == ["a", "b"]


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_failed_undo_stops_there_until_it_is_retried(run, harness, cancelled):
    calls = Calls("undo b")

    @run
    async def instance(event, step):
        await book(step, calls, "abc", retries=Retries(1, "1 min"))
        await step.wait_for_event("never", type="never", timeout="1 h")

    if cancelled:
        instance.cancel()
    assert failure(instance) == ("errored", "Declined")
    assert calls[3:] == ["undo c", "undo b", "undo b"]
    calls.broken.clear()
    instance.retry_failed_step()
    assert failure(instance) == (
        CANCELLED if cancelled else ("errored", "WaitForEventTimeoutError")
    )
    assert calls[6:] == ["undo b", "undo a"]


def test_a_cancel_does_not_cut_short_an_undo_that_is_being_retried(run):
    calls = Calls("c", "undo b")

    @run
    async def instance(event, step):
        await book(step, calls, "ab", retries=Retries(1, "1 min"))
        await book(step, calls, "c")

    assert status(instance) == "waiting"
    calls.broken.clear()
    instance.cancel()
    assert failure(instance) == CANCELLED
    assert calls[3:] == ["undo b", "undo b", "undo a"]


def test_the_undo_of_an_atomic_step_is_atomic_and_has_a_key_of_its_own(run):
    keys = []

    def create():
        keys.append(current_tx().idempotency_key)
        return Entry.objects.create(label="made").pk

    def remove(pk):
        keys.append(current_tx().idempotency_key)
        entry = Entry.objects.create(label=f"removed {Entry.objects.get(pk=pk).label}")
        if current_tx().attempt == 1:
            raise Declined
        return entry

    @run
    async def instance(event, step):
        await step.atomic("create", create, undo=remove, retries=Retries(1, "1 s"))
        raise NonRetryableError("no")

    assert failure(instance) == ("errored", "NonRetryableError")
    assert [entry.label for entry in Entry.objects.order_by("pk")] == ["made", "removed made"]
    assert keys[0] != keys[1] == keys[2]


def test_an_undo_inside_a_callback_is_refused(run):
    calls = Calls()

    @run
    async def instance(event, step):
        await step.do("outer", lambda: step.all("all", lambda: book(step, calls, "a")))

    assert failure(instance) == ("errored", "WorkflowUsageError")
    assert "Give the undo to the outer step" in instance.error["message"]
    assert calls == []


@pytest.mark.parametrize("kind", ["do", "atomic"])
def test_an_undo_runs_in_the_language_of_its_step(run, kind):
    languages = []

    @run
    async def instance(event, step):
        with translation.override("de"):
            await getattr(step, kind)(
                "book", int, undo=lambda _: languages.append(translation.get_language())
            )
        await step.sleep("hold", "1 day")

    instance.cancel()
    assert failure(instance) == CANCELLED
    assert languages == ["de"]
