from __future__ import annotations

import json
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from ...errors import WorkflowError
from ..console import acting, health, reading
from ..console.acting import add_steering, steering
from ..console.reports import Report

_SUBCOMMANDS: dict[
    str, tuple[Callable[[ArgumentParser], None], Callable[[dict[str, Any]], Report]]
] = {
    "list": (reading.add_list, reading.list_instances),
    "show": (reading.add_show, reading.show),
    "start": (acting.add_start, acting.start),
    "signal": (acting.add_signal, acting.signal),
    "pause": (add_steering, steering("pause", "Let running steps finish, and start no other.")),
    "resume": (add_steering, steering("resume", "Let paused instances go on.")),
    "cancel": (add_steering, steering("cancel", "Stop instances, and undo their steps.")),
    "terminate": (add_steering, steering("terminate", "End instances at once, undoing nothing.")),
    "restart": (acting.add_restart, steering("restart", "Erase histories, and run from the top.")),
    "retry": (acting.add_retry, steering("retry_failed_step", "Retry errored instances.")),
    "stats": (reading.add_stats, reading.stats),
    "health": (health.add_health, health.health),
}


class Command(BaseCommand):
    help = "Inspect, start and steer workflow instances."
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
