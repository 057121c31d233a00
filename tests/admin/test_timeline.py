from hypothesis import given
from hypothesis import strategies as st

from django_workflows.admin.axis import Axis
from django_workflows.admin.timeline import Row, _as_tree
from django_workflows.models import WorkflowStep

DAY = 86_400


@given(st.lists(st.integers(0, 10**13).map(lambda micros: 1.7e9 + micros / 1e6), min_size=1))
def test_the_axis_keeps_order_and_stays_in_bounds(moments):
    axis = Axis(moments)
    places = [round(axis.place(moment), 9) for moment in sorted(moments)]
    assert places == sorted(places)
    assert places[0] == 0
    assert places[-1] == (1 if len(set(moments)) > 1 else 0)


def test_a_long_wait_is_folded_so_that_the_work_shows():
    axis = Axis([0, 2, 4, 4 + 2 * DAY, 8 + 2 * DAY])
    assert [fold.label for fold in axis.folds] == ["2 days"]
    assert axis.span(0, 4).width == "40.00%"


def test_an_even_history_has_round_ticks():
    axis = Axis([0, 10, 25, 50])
    assert [(tick.x, tick.label) for tick in axis.ticks[:2]] == [
        ("0.00%", "0 s"),
        ("20.00%", "10 s"),
    ]
    assert not axis.folds


def test_branches_are_kept_together_and_an_undo_comes_last():
    keys = [
        "do:a",
        "all:b",
        "all:b>branch:10>do:x",
        "all:b>branch:2>do:x",
        "all:b>branch:10>do:x>sleep:y",
        "all:b>branch:2>do:x#1",
        "do:a>undo:a",
    ]
    rows = _as_tree([Row(WorkflowStep(key=key)) for key in keys])
    assert [(row.depth, row.branch, row.name) for row in rows] == [
        (0, "", "a"),
        (0, "", "b"),
        (1, "2", "x"),
        (1, "2", "x#1"),
        (1, "10", "x"),
        (2, "10", "y"),
        (0, "", "a"),
    ]
