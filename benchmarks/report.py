"""The results as Markdown tables, and as a chart."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import pygal
from tabulate import tabulate

from .features import Figure
from .measure import CONNECTIONS, MEGABYTES
from .workloads import Workload

OURS = {"ours": "Ours", "tuned": "Ours, tuned"}
PEERS = {"dbos": "DBOS", "absurd": "Absurd"}
COLUMNS = OURS | PEERS


@dataclass
class Comparison:
    """One row: the median of each column that was measured."""

    workload: Workload
    unit: str
    values: dict[str, float]

    @property
    def title(self) -> str:
        return f"{self.workload.title}, {self.unit}"

    @property
    def is_speed(self) -> bool:
        return self.unit not in (CONNECTIONS, MEGABYTES)

    def ratios(self) -> dict[str, float]:
        """Each column's speed as a multiple of the better peer's; more is always better."""
        if not self.is_speed:
            return {}
        speeds = {name: self.workload.speed(value) for name, value in self.values.items()}
        best = max((speeds[name] for name in PEERS if name in speeds), default=None)
        return {name: speed / best for name, speed in speeds.items()} if best else {}


def comparison_table(comparisons: list[Comparison]) -> str:
    rows = []
    for each in comparisons:
        ratios, target = each.ratios(), each.workload.target
        verdicts = [_verdict(ratios[name], target) if name in ratios else "" for name in OURS]
        values = [_number(each.values[name]) if name in each.values else "" for name in COLUMNS]
        rows.append([each.title, *values, *verdicts, _target(each)])
    return _table(["Workload", *COLUMNS.values(), "Ratio", "Ratio, tuned", "Target"], rows)


def feature_table(features: dict[str, list[Figure]]) -> str:
    rows = [
        [name, figure.label, f"{_number(figure.value)} {figure.unit}", _bounds(figure)]
        for name, figures in features.items()
        for figure in figures
    ]
    return _table(["Feature", "Measure", "Result", "Target"], rows)


def write_chart(comparisons: list[Comparison], path: Path) -> None:
    # Bars are drawn from the bottom up.
    shown = [each for each in reversed(comparisons) if each.workload.target and each.ratios()]
    chart = pygal.HorizontalBar(
        title="Speed as a multiple of the better peer's",
        x_labels=[each.workload.title for each in shown],
        height=150 + 70 * len(shown),
        width=900,
        include_x_axis=True,
        legend_at_bottom=True,
        legend_at_bottom_columns=len(COLUMNS),
        truncate_label=-1,
        value_formatter="{:.3g}x".format,
        style=pygal.style.Style(
            background="white",
            colors=("#44b78b", "#0c4b33", "#8a94a6", "#c9a66b"),
            font_family="sans-serif",
            label_font_size=13,
            major_label_font_size=13,
        ),
        js=[],  # Or the file would load a script from the web.
    )
    for name, title in COLUMNS.items():
        chart.add(title, [each.ratios().get(name) for each in shown])
    chart.render_to_file(path)


def _table(headers: list[str], rows: list[list[str]]) -> str:
    return str(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _target(row: Comparison) -> str:
    if row.unit == CONNECTIONS:
        ours = row.values.get("ours", 0)
        return _bounds(Figure(row.title, ours, row.unit, at_most=row.workload.our_connections))
    return f"{row.workload.target:g}x" if row.is_speed and row.workload.target else ""


def _verdict(ratio: float, target: float | None) -> str:
    return f"{ratio:.2f}x" + (" (missed)" if target and ratio < target else "")


def _bounds(figure: Figure) -> str:
    bounds = []
    if (least := figure.at_least) is not None:
        bounds.append(f"at least {_number(least)}" + " (missed)" * (figure.value < least))
    if (most := figure.at_most) is not None:
        bounds.append(f"at most {_number(most)}" + " (missed)" * (figure.value > most))
    return ", ".join(bounds)
