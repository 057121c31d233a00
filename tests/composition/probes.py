"""Callbacks that tests give to steps, and ways to look at an instance."""

import pytest

from django_workflows import WorkflowFailed


class Declined(Exception):
    pass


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
    instance.refresh_from_db()
    return instance.status


def failure(instance, timeout=None):
    """The status and error name with which an instance ends."""
    with pytest.raises(WorkflowFailed) as raised:
        instance.result(timeout)
    return raised.value.status, (raised.value.error or {}).get("name")


def steps(instance):
    return dict(instance.steps.values_list("key", "status"))


def unconsumed(instance):
    return [event.type for event in instance.events.filter(consumed_by=None)]


CANCELLED = ("terminated", "Cancelled")
