"""Time django_workflows beside DBOS and Absurd. Progress goes to stderr, the tables to stdout."""

from __future__ import annotations

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from . import databases, features, report
from .comparing import Comparer
from .processes import BenchmarkFailed
from .workloads import CORE, VARIANTS

PACKAGES = {"ours": "django", "dbos": "dbos", "absurd": "absurd-sdk"}
WORKLOADS = {workload.name: workload for workload in CORE + VARIANTS}
FEATURES = features.discover()
GROUPS = {
    "core": [workload.name for workload in CORE],
    "variants": [workload.name for workload in VARIANTS],
    "features": [name for name in FEATURES if not name.startswith("sizing-")],
    "sizing": [name for name in FEATURES if name.startswith("sizing-")],
}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="workload", help="names or groups from below (default: all)")
    add("--systems", nargs="+", choices=PACKAGES, default=list(PACKAGES))
    add("--repeat", type=int, metavar="N", help="trials for a median (default: core 3, others 1)")
    add("--tune", action="store_true", help="first search for better settings, and use them")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios that have a target")
    arguments = parser.parse_args()

    names = [name for given in arguments.names or GROUPS for name in GROUPS.get(given, [given])]
    arguments.names = list(dict.fromkeys(names))
    if unknown := [name for name in names if name not in WORKLOADS | FEATURES]:
        parser.error(f"there is no workload {unknown[0]!r}. Choose from:\n{listing}")
    if arguments.repeat is not None and arguments.repeat < 1:
        parser.error("--repeat must be 1 or more")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"--chart: there is no directory {arguments.chart.parent}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    versions = [f"{PACKAGES[name]} {version(PACKAGES[name])}" for name in arguments.systems]
    comparisons, figures = [], {}
    with databases.server() as server:
        versions += [databases.describe(server), f"Python {platform.python_version()}"]
        comparer = Comparer(server, arguments.systems, arguments.tune)
        for name in arguments.names:
            repeat = arguments.repeat or (3 if name in GROUPS["core"] else 1)
            if name in WORKLOADS:
                comparisons += comparer.compare(WORKLOADS[name], repeat)
            elif "ours" in arguments.systems:
                figures[name] = comparer.time_feature(name, FEATURES[name], repeat)

    print(f"{', '.join(versions)}; {os.cpu_count()} CPUs, {platform.machine()}.")
    if comparisons:
        print(f"\n{report.comparison_table(comparisons)}")
    if figures:
        print(f"\n{report.feature_table(figures)}")
    if arguments.chart:
        report.write_chart(comparisons, arguments.chart)
    if comparer.failures:
        raise BenchmarkFailed("\n".join(["These trials failed:", *comparer.failures]))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkFailed as error:
        sys.exit(str(error))
