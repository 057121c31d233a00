"""Claims go on from where the last one ended, and still miss nothing."""

from django_workflows import workflow
from django_workflows.models.tables import caller_session
from django_workflows.store.claiming import Backlog, release


@workflow("backlog.idle")
def idle(event, step):
    return None


def taker(limit):
    backlog = Backlog([idle.definition])
    return lambda: [claim.instance_id for claim in backlog.claim(caller_session(), 1, limit)]


def test_batches_follow_priority_and_then_age(db):
    priorities = {"a": 0, "b": 5, "c": -1, "d": 0, "e": 9, "f": 5}
    idle.start_batch([{"id": id, "priority": each} for id, each in priorities.items()])
    take = taker(2)
    assert take() == ["e", "b"]
    idle.start(id="urgent", priority=7)
    assert [take(), take(), take()] == [["urgent", "f"], ["a", "d"], ["c"]]


def test_an_instance_that_was_handed_back_is_found_again(db):
    first, *_ = idle.start_batch([{"id": id} for id in "abc"])
    take = taker(2)
    assert take() == ["a", "b"]
    release(caller_session(), 1, [first.pk])
    assert take() == ["a", "c"]
