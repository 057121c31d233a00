"""One trial: a new process, an empty database, one measurement."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any, TypeVar

import django
from django.core.management import call_command

from . import systems
from .databases import empty_postgres, empty_sqlite
from .features import Figure
from .measure import METHODS, Figures
from .workloads import Workload

T = TypeVar("T")


def run_workload(server: str, workload: Workload, name: str, settings: systems.Settings) -> Figures:
    with empty_sqlite() if workload.sqlite else empty_postgres(server) as url:
        environment = {"DATABASE_URL": url, "BENCH_SYSTEM": name}
        return _isolated(environment, _measure_workload, workload, name, settings)


def run_feature(server: str, module: str) -> list[Figure]:
    with empty_postgres(server) as url:
        environment = {"DATABASE_URL": url, "BENCH_SYSTEM": "ours", "BENCH_FEATURE": module}
        return _isolated(environment, _measure_feature, module)


def _isolated(environment: dict[str, str], function: Callable[..., T], *arguments: Any) -> T:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(_set_up, environment).result()
        return pool.submit(function, *arguments).result()


def _set_up(environment: dict[str, str]) -> None:
    os.environ.update(environment, DJANGO_SETTINGS_MODULE="benchmarks.project.settings")
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)


def _measure_workload(workload: Workload, name: str, settings: systems.Settings) -> Figures:
    system: systems.System = systems.load(name, settings)
    system.install()
    return METHODS[workload.method](system, workload)


def _measure_feature(module: str) -> list[Figure]:
    return list(import_module(module).run())
