"""Repeats trials on one server and takes their medians. A failed trial gives no figure."""

from __future__ import annotations

import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from . import tuning
from .features import Figure
from .measure import Figures
from .report import OURS, Comparison
from .systems import Settings
from .trials import run_feature, run_workload
from .workloads import Workload


@dataclass
class Comparer:
    server: str
    systems: list[str]
    tune: bool
    failures: list[str] = field(default_factory=list)

    def compare(self, workload: Workload, repeat: int) -> list[Comparison]:
        columns = [column for column in workload.columns if _system(column) in self.systems]
        settings = {column: self._settings(column, workload) for column in columns}
        samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        # The systems take turns, so that a busy minute does not fall on one of them.
        for column in columns * repeat:
            for unit, value in self._trial(column, workload, settings[column]).items():
                samples[unit][column].append(value)
        return [
            Comparison(workload, unit, {column: median(each) for column, each in values.items()})
            for unit, values in samples.items()
        ]

    def time_feature(self, name: str, module: str, repeat: int) -> list[Figure]:
        runs = []
        for _ in range(repeat):
            print(name, file=sys.stderr)
            with self._noting_failure(name):
                runs.append(run_feature(self.server, module))
        return [
            same[0]._replace(value=median(figure.value for figure in same))
            for same in zip(*runs, strict=True)
        ]

    def _settings(self, column: str, workload: Workload) -> Settings:
        if not self.tune:
            return tuning.recorded(column, workload)
        best = tuning.search(column, workload, partial(self._speed, column, workload))
        print(f"Best for {workload.name}, {column}: {best}", file=sys.stderr)
        return best

    def _speed(self, column: str, workload: Workload, settings: Settings) -> float:
        figures = self._trial(column, workload, settings)
        return next(map(workload.speed, figures.values()), 0)

    def _trial(self, column: str, workload: Workload, settings: Settings) -> Figures:
        if column in OURS:
            workload = replace(workload, count=workload.our_count or workload.count)
        label = f"{workload.name}, {column} {settings}"
        with self._noting_failure(label):
            figures = run_workload(self.server, workload, _system(column), settings)
            shown = ", ".join(f"{value:,.1f} {unit}" for unit, value in figures.items())
            print(f"{label}: {shown}", file=sys.stderr)
            return figures
        return {}

    @contextmanager
    def _noting_failure(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{label}: {error!r}")


def _system(column: str) -> str:
    return "ours" if column in OURS else column
