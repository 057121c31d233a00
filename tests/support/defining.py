"""Pytest plugin: fixtures for tests that define workflows and run them in a harness."""

import sys
from copy import copy
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from django_workflows.definitions.actions import actions
from django_workflows.registry import registry

from .docs import blocks
from .flavours import FLAVOURS, flavoured


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture(params=["straight", "replayed"])
def harness(request, db):
    """The test runs twice: as `workflow_harness` would, and with a replay after every step."""
    # Plugins load before Django's apps do.
    from django_workflows.testing import Harness

    with Harness(replay=request.param == "replayed") as harness:
        yield harness


@pytest.fixture
def define(flavour):
    """Decorates an `async def` body, which becomes a workflow of each flavour in turn."""
    return lambda body, **options: flavoured(flavour, f"{body.__name__}-{flavour}", body, **options)


@pytest.fixture
def run(request, define, db):
    """Decorates a body, and gives its instance once that has gone as far as it can at once.

    It runs in `harness` if the test uses that fixture, and otherwise in `workflow_harness`.
    """
    name = "harness" if "harness" in request.fixturenames else "workflow_harness"
    harness = request.getfixturevalue(name)

    def run(body, params=None, **options):
        instance = define(body, **options).start(params)
        harness.run_until_idle()
        instance.refresh_from_db()
        return instance

    return run


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    """Forget the workflows that a test defines."""
    for name in ("versions", "hooks"):
        copies = {key: copy(each) for key, each in getattr(registry, name).items()}
        monkeypatch.setattr(registry, name, copies)
    monkeypatch.setattr(registry, "clashes", [])


@pytest.fixture
def empty_registry(monkeypatch):
    """Gives a function that forgets every definition, as a deploy does. It is called once."""

    def forget():
        for holder in (registry, actions):
            for name, value in vars(type(holder)()).items():
                monkeypatch.setattr(holder, name, value)

    forget()
    return forget


@pytest.fixture
def load_page(empty_registry, tmp_path, monkeypatch):
    """Run a page's Python blocks as one module. Keywords stand in for the modules it imports."""

    def load(page, **modules):
        (path := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
        module = module_from_spec(spec := spec_from_file_location("page", path))
        for name, each in {"page": module, **modules}.items():
            monkeypatch.setitem(sys.modules, name, each)
        exec(compile(path.read_text("utf-8"), spec.origin, "exec"), vars(module))
        return module

    return load
