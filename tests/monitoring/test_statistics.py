from datetime import timedelta

import pytest

from django_workflows.models import WorkflowInstance
from django_workflows.monitoring import statistics
from django_workflows.monitoring.statistics import MoreThan
from tests.admin import workflows

pytestmark = pytest.mark.django_db
everything = WorkflowInstance.objects.all


@pytest.mark.parametrize("limit", [None, 1, 2, 3, 4, 5, 20])
def test_counts_are_exact_up_to_the_limit(limit):
    sizes = {workflows.approval: 2, workflows.failing: 5, workflows.quick: 1, workflows.racing: 3}
    for workflow, size in sizes.items():
        workflow.start_batch([{}] * size)

    counts = statistics.count_by_workflow(everything(), limit)

    assert {name: str(each["active"]) for name, each in counts.items()} == {
        workflow.name: f"{limit}+" if limit and size > limit else str(size)
        for workflow, size in sizes.items()
    }
    assert {each["complete"] for each in counts.values()} == {0}


def test_an_empty_scope_has_no_figures(run):
    run(workflows.failing)
    nothing = everything().none()
    assert statistics.count_by_workflow(nothing, 10) == {}
    assert statistics.oldest_due(nothing) is None
    outcomes = statistics.outcomes_over_time(nothing, timedelta(hours=1))
    assert not any(period.errored for period in outcomes.periods)


def test_the_oldest_due_ignores_what_is_not_due_yet():
    workflows.quick.start(delay="1 hour")
    assert statistics.oldest_due(everything()) is None
    first, _second = workflows.quick.start(), workflows.quick.start()
    first.reload()
    assert statistics.oldest_due(everything()) == first.due_at


def test_errors_come_commonest_first(run):
    for workflow in (workflows.failing, workflows.undone, workflows.undone, workflows.quick):
        run(workflow)
    counts = statistics.count_by_workflow(everything())
    assert statistics.commonest_errors(everything(), counts) == [
        ("admin-undone", "Declined", 2),
        ("admin-failing", "Declined", 1),
    ]
    sampled = {
        error.workflow_name: isinstance(error.instances, MoreThan)
        for error in statistics.commonest_errors(everything(), counts, limit=1)
    }
    assert sampled == {"admin-undone": True, "admin-failing": False}


def test_outcomes_fall_in_their_periods_and_a_crowded_span_is_shortened(run, workflow_harness):
    old = run(workflows.failing)
    workflow_harness.advance("5 hours")
    run(workflows.quick)
    workflow_harness.advance("1 hour")
    run(workflows.quick)

    day = statistics.outcomes_over_time(everything(), timedelta(days=1))
    (failed,) = [period for period in day.periods if period.errored]
    assert failed.start <= old.completed_at < failed.start + day.width
    assert [period.complete for period in day.periods if period.complete] == [1, 1]
    assert not day.shortened

    latest = statistics.outcomes_over_time(everything(), timedelta(days=1), limit=2)
    assert latest.shortened
    assert sum(period.complete for period in latest.periods) == 2
    assert latest.periods[0].start >= old.completed_at
