"""Benchmarks of our own features. To add one, add a module here; nothing else lists it.

    '''Reading a status.'''

    from django_workflows import workflow

    from . import Figure, check, milliseconds, runner

    @workflow("greet")
    def greet(event, step):
        return step.do("greet", str.upper, "hello")

    def run():
        instance = greet.start()
        with runner():
            check("Output", instance.result(timeout=20), "HELLO")
        yield Figure("Read a status", milliseconds(instance.refresh_from_db), "ms", at_most=5)

Saved as `read_status.py`, that runs with `python -m benchmarks read-status`. A module whose name
starts with `_` is skipped.

`run()` is called in a new process, on an empty, migrated PostgreSQL database. Django is set up
with `benchmarks/project`: its test client reaches `/admin/` and the module's own `urlpatterns`, if
it has any. `runner()` knows the module's workflows, and `multiply()` fills the tables quickly.
Check results as well as timing them, yield the same labels each time, and stay under 30 seconds.
"""

from __future__ import annotations

import json
import pkgutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ..processes import Worker, check, runner_arguments, worker
from ._rows import multiply

__all__ = ["Figure", "check", "discover", "milliseconds", "multiply", "runner"]


class Figure(NamedTuple):
    label: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None


def discover() -> dict[str, str]:
    """Each feature's module, by the name that selects it."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name.replace("_", "-"): f"{__name__}.{name}" for name in names if name[0] != "_"}


def runner(*options: str, **settings: Any) -> AbstractContextManager[Worker]:
    """Run `run_workflows` with these options for the block; keywords go into `WORKFLOWS`."""
    return worker(runner_arguments(*options), BENCH_WORKFLOWS=json.dumps(settings))


def milliseconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - began)
