from __future__ import annotations

import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db.models import Q
from tqdm import tqdm

from ...models.tables import caller_session
from ...status import FINISHED
from ...store.pruning import Pruning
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
        applies = Q()
        if options["workflow"]:
            applies &= Q(workflow_name__in=[workflow_name(name) for name in options["workflow"]])
        if options["status"]:
            applies &= Q(status__in=options["status"])
        pruning = Pruning(caller_session(), options["older_than"], applies)
        total = pruning.count()
        if options["dry_run"]:
            self.stdout.write(f"Would delete {total:,} instance(s).")
            return
        deleted = 0
        # None shows the bar only on a terminal.
        hidden = None if options["verbosity"] else True
        stream = options.get("stderr") or sys.stderr
        try:
            with tqdm(total=total, unit=" instances", file=stream, disable=hidden) as bar:
                for count in pruning.batches():
                    deleted += count
                    bar.update(count)
        finally:
            if options["verbosity"]:
                self.stdout.write(f"Deleted {deleted:,} instance(s).")
