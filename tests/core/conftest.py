from itertools import count

import pytest

from django_workflows.registry import registry
from tests.support.flavours import flavoured


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    """Forget the workflows that a test defines."""
    versions = {name: dict(each) for name, each in registry.versions.items()}
    monkeypatch.setattr(registry, "versions", versions)
    monkeypatch.setattr(registry, "clashes", [])


@pytest.fixture
def define(flavour):
    """Decorates an `async def` body, which becomes a workflow of each flavour in turn."""
    names = (f"core-{number}" for number in count(1))
    return lambda body, **options: flavoured(flavour, next(names), body, **options)


@pytest.fixture
def run(define, workflow_harness):
    """Decorates a body, and gives its instance once that has gone as far as it can at once."""

    def run(body, params=None, **options):
        instance = define(body, **options).start(params)
        workflow_harness.run_until_idle()
        instance.refresh_from_db()
        return instance

    return run
