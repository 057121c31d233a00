"""Callbacks that leave a trace, and ways to read it."""

import pytest

from django_workflows import WorkflowFailed
from tests.testapp.models import Entry

CANCELLED = ("terminated", "Cancelled")


class Declined(Exception):
    pass


class Flaky:
    """A callback that fails its first `failures` calls."""

    def __init__(self, failures=float("inf"), error=None):
        self.failures = failures
        self.error = error or Declined("no")
        self.calls = 0

    def __call__(self):
        self.calls += 1
        if self.calls <= self.failures:
            raise self.error
        return self.calls


def write(label):
    Entry.objects.create(label=label)
    return label


def written():
    return list(Entry.objects.order_by("pk").values_list("label", flat=True))


def fresh(instance):
    instance.refresh_from_db()
    return instance


def history(instance):
    return {step.key: step.status for step in instance.steps.all()}


def assert_errored(instance, name, *fragments):
    __tracebackhide__ = True
    assert fresh(instance).status == "errored"
    assert instance.error["name"] == name, instance.traceback
    for fragment in fragments:
        assert fragment in instance.error["message"]


class Calls(list):
    """Callbacks that note their calls. Those whose label is in `broken` fail."""

    def __init__(self, *broken):
        super().__init__()
        self.broken = set(broken)

    def note(self, label):
        self.append(label)
        if label in self.broken:
            raise Declined(label)
        return label

    def undo(self, label):
        self.note(f"undo {label}")


def status(instance):
    return fresh(instance).status


def failure(instance, timeout=None):
    """The status and error name with which an instance ends."""
    with pytest.raises(WorkflowFailed) as raised:
        instance.result(timeout)
    return raised.value.status, (raised.value.error or {}).get("name")


def unconsumed(instance):
    return [event.type for event in instance.events.filter(consumed_by=None)]
