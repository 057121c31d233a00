from __future__ import annotations

import json
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from ...errors import WorkflowError
from ...models.operations import APPLIES_TO
from ..subcommands import health, inspection, operations
from ..subcommands.reports import Subcommand

_SUBCOMMANDS: dict[str, Subcommand] = {
    "list": (inspection.add_list, inspection.list_instances),
    "show": (inspection.add_show, inspection.show),
    "start": (operations.add_start, operations.start),
    "signal": (operations.add_signal, operations.signal),
    **{
        method.removesuffix("_failed_step"): operations.for_operation(method)
        for method in APPLIES_TO
        if method != "delete"  # `prune_workflows` does that.
    },
    "stats": (inspection.add_stats, inspection.stats),
    "health": (health.add_health, health.health),
}


class Command(BaseCommand):
    help = "Inspect, start and control workflow instances."
    # A probe must be quick, and an operator must get through while a check fails.
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print JSON.")
        subparsers = parser.add_subparsers(dest="subcommand", required=True)
        for name, (add_arguments, run) in _SUBCOMMANDS.items():
            subparser = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
            add_arguments(subparser)
            _repeat_common_options(subparser)

    def handle(self, *args: str, **options: Any) -> None:
        _, run = _SUBCOMMANDS[options["subcommand"]]
        try:
            report = run(options)
        except WorkflowError as error:
            raise CommandError(str(error)) from error
        if text := json.dumps(report.data, indent=2) if options["json"] else report.text:
            encoding = getattr(self.stdout, "encoding", None) or "utf-8"
            self.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        if report.failure:
            raise CommandError(report.failure)


def _repeat_common_options(parser: ArgumentParser) -> None:
    """So that they work after the subcommand too."""
    parser.add_argument("--json", action="store_true", default=SUPPRESS, help="Print JSON.")
    for flag in ("--traceback", "--no-color"):
        parser.add_argument(flag, action="store_true", default=SUPPRESS, help=SUPPRESS)
    for option in ("--settings", "--pythonpath"):
        parser.add_argument(option, default=SUPPRESS, help=SUPPRESS)
