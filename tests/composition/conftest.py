import pytest

from django_workflows.registry import registry
from django_workflows.testing import Harness

from .flavours import FLAVOURS, register


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture(params=["straight", "replayed"])
def harness(request, db):
    with Harness(replay=request.param == "replayed") as harness:
        yield harness


@pytest.fixture
def own_registry(monkeypatch):
    """Only what the test registers is known, and only until it ends."""
    monkeypatch.setattr(registry, "versions", {})
    monkeypatch.setattr(registry, "hooks", {"terminal": {}, "restarted": {}})
    monkeypatch.setattr(registry, "clashes", [])


@pytest.fixture
def define(flavour, own_registry):
    """A decorator that makes a workflow, of the flavour under test, from an `async def`."""
    return lambda body: register(flavour, body.__name__, body)


@pytest.fixture
def run(define, harness):
    """A decorator that also starts the workflow and runs it until idle. Gives the instance."""

    def run(body):
        instance = define(body).start()
        harness.run_until_idle()
        return instance

    return run


@pytest.fixture
def before_end(harness, monkeypatch):
    """Call `move()` once, between the end of a passage that sets `column` and its commit."""
    finish = harness._host.finish

    def arrange(column, move):
        def interfere(change):
            if column in change.update:
                monkeypatch.setattr(harness._host, "finish", finish)
                move()
            finish(change)

        monkeypatch.setattr(harness._host, "finish", interfere)

    return arrange
