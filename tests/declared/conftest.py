import pytest

from django_workflows.definitions.actions import actions
from django_workflows.registry import registry
from django_workflows.testing import Harness


@pytest.fixture
def empty_registry(monkeypatch):
    """Gives a function that forgets every definition, as a deploy does. It is called once."""

    def forget():
        for holder in (registry, actions):
            for name, value in vars(type(holder)()).items():
                monkeypatch.setattr(holder, name, value)

    forget()
    return forget


@pytest.fixture(params=[False, True], ids=["straight", "replay"])
def harness(request, db):
    with Harness(replay=request.param) as harness:
        yield harness
