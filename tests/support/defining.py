"""Pytest plugin: fixtures for tests that define workflows and run them in a harness."""

import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from django_workflows.definitions.actions import actions
from django_workflows.registry import registry

from .docs import blocks
from .flavours import FLAVOURS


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
