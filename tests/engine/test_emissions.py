import pytest

from django_workflows import Retries, current_tx
from tests.support.probes import Declined, failure

pytestmark = pytest.mark.usefixtures("empty_registry", "harness")


def payloads(instance):
    return [emission.payload for emission in instance.emissions.all()]


@pytest.mark.parametrize("on_loop", [False, True])
def test_a_retry_reads_what_earlier_attempts_of_its_step_emitted(run, on_loop):
    def work():
        tx = current_tx()
        tx.emit((tx.attempt, "first"))
        earlier = tx.previous_emissions()
        tx.emit((tx.attempt, "second"))
        if tx.attempt == 1:
            raise Declined
        return earlier

    async def awork():
        return work()

    @run
    async def instance(event, step):
        await step.do("other", lambda: current_tx().emit("other"))
        return await step.do("work", awork if on_loop else work, retries=Retries(1, "1 s"))

    assert instance.result() == [(1, "first"), (1, "second")]
    rows = instance.emissions.filter(step_key="do:work").values_list("attempt", "sequence")
    assert list(rows) == [(1, 0), (1, 1), (2, 0), (2, 1)]


def test_emissions_are_kept_until_a_minute_after_their_step(run, harness):
    def work(label):
        current_tx().emit(label)
        return 1 / (label == "done" or current_tx().attempt > 1)

    @run
    async def instance(event, step):
        await step.do("done", work, "done")
        await step.do("retried", work, "retried", retries=Retries(1, "1 h"))

    harness.advance("59 s")
    assert payloads(instance) == ["done", "retried"]
    harness.advance("2 s")
    assert payloads(instance) == ["retried"]
    instance.result()
    harness.advance("59 s")
    assert payloads(instance) == ["retried", "retried"]
    harness.advance("2 s")
    assert payloads(instance) == []


@pytest.mark.parametrize(
    ("kind", "payload", "error"),
    [("atomic", 1, "WorkflowUsageError"), ("do", {1}, "UnstorableValue")],
)
def test_an_emission_that_nobody_could_see_is_refused(run, kind, payload, error):
    @run
    async def instance(event, step):
        await getattr(step, kind)("work", lambda: current_tx().emit(payload))

    assert failure(instance) == ("errored", error)
    assert payloads(instance) == []
