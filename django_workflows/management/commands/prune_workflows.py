from __future__ import annotations

import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from tqdm import tqdm

from ...models.status import FINISHED
from ...models.tables import caller_session
from ...store.pruning import ended_before, prune
from ..arguments import duration, lowered, workflow_name


class Command(BaseCommand):
    help = (
        "Delete instances that ended long ago, with their steps and events. Children that a "
        "parent still awaits are spared."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "--older-than",
            type=duration,
            required=True,
            metavar="DURATION",
            help="How long ago an instance must have ended, such as '30 days'.",
        )
        add("--workflow", action="append", metavar="NAME", help="Only this one. Repeatable.")
        add(
            "--status",
            action="append",
            type=lowered,
            choices=FINISHED,
            help="Only those that ended so. Repeatable.",
        )
        add("--dry-run", action="store_true", help="Count them, and delete nothing.")

    def handle(self, *args: str, **options: Any) -> None:
        session = caller_session()
        doomed = ended_before(session, options["older_than"])
        if options["workflow"]:
            doomed = doomed.filter(workflow_name__in=map(workflow_name, options["workflow"]))
        if options["status"]:
            doomed = doomed.filter(status__in=options["status"])
        total = doomed.count()
        if options["dry_run"]:
            self.stdout.write(f"Would delete {total:,} instance(s).")
            return
        deleted = 0
        # None shows the bar only on a terminal.
        hidden = None if options["verbosity"] else True
        stream = options.get("stderr") or sys.stderr
        try:
            with tqdm(total=total, unit=" instances", file=stream, disable=hidden) as bar:
                for count in prune(session, doomed):
                    deleted += count
                    bar.update(count)
        finally:
            if options["verbosity"]:
                self.stdout.write(f"Deleted {deleted:,} instance(s).")
