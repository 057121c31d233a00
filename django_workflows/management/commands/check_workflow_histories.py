from __future__ import annotations

from dataclasses import dataclass, field
from textwrap import fill, indent
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError
from tqdm import tqdm

from ...compatibility.histories import Finding, check_histories
from ...compatibility.replay_check import Problem
from ...models import WorkflowInstance
from ...models.instance import InstanceQuerySet
from ...models.tables import caller_session
from ...registry import registry
from ...status import UNFINISHED, Status

_IDS_SHOWN = 10
_PROBLEMS_SHOWN = 50


@dataclass
class _Affected:
    count: int = 0
    ids: list[str] = field(default_factory=list)


class Command(BaseCommand):
    help = (
        "Replay unfinished instances against this code, running no step and writing nothing. "
        "Exits with 1 if any no longer fits. With -v 2, lists every such instance."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--workflow", action="append", metavar="NAME", help="Only this one (repeatable)."
        )
        parser.add_argument(
            "--include-errored", action="store_true", help="Also those that await a retry."
        )

    def handle(self, *args: str, **options: Any) -> None:
        self.verbosity = options["verbosity"]
        self.problems: dict[tuple[str, int, Problem], _Affected] = {}
        try:
            checked, failed = self._check(_choose(options["workflow"], options["include_errored"]))
        except DatabaseError as error:
            raise CommandError(
                f"The instances cannot be read: {error}\nHave you run `migrate`?"
            ) from error
        for (name, version, problem), affected in self.problems.items():
            more = affected.count - len(affected.ids)
            ids = ", ".join(affected.ids) + (f" and {more:,} more" if more else "")
            self.stdout.write(self.style.ERROR(f"{name} v{version}: {problem.what}."))
            self.stdout.write(f"  Instances: {ids}\n{indent(fill(problem.remedy, 98), '  ')}")
        if failed:
            raise CommandError(
                f"{failed:,} of {checked:,} instance(s) do not fit this code. -v 2 lists them all."
            )
        if self.verbosity:
            self.stdout.write(self.style.SUCCESS(f"All {checked:,} instance(s) fit this code."))

    def _check(self, instances: InstanceQuerySet) -> tuple[int, int]:
        checked = failed = 0
        # Unwrapped, because Django's wrapper ends each write with a newline.
        stream = self.stderr._out
        hidden = None if self.verbosity == 1 else True
        with tqdm(total=instances.count(), file=stream, disable=hidden, leave=False) as bar:
            for finding in check_histories(caller_session(), instances):
                bar.update()
                checked += 1
                if finding.problem is not None:
                    failed += 1
                    self._note(finding, finding.problem)
        return checked, failed

    def _note(self, finding: Finding, problem: Problem) -> None:
        name, version, instance_id, _ = finding
        if self.verbosity > 1:
            self.stdout.write(f"{name}/{instance_id}: {problem.what}.")
        if (name, version, problem) in self.problems or len(self.problems) < _PROBLEMS_SHOWN:
            affected = self.problems.setdefault((name, version, problem), _Affected())
            affected.count += 1
            if len(affected.ids) < _IDS_SHOWN:
                affected.ids.append(instance_id)


def _choose(names: list[str] | None, include_errored: bool) -> InstanceQuerySet:
    statuses = [*UNFINISHED, Status.ERRORED] if include_errored else UNFINISHED
    instances = WorkflowInstance.objects.filter(status__in=statuses)
    for name in names or ():
        if registry.find(name) is None and not instances.filter(workflow_name=name).exists():
            raise CommandError(f"There is no workflow named {name!r}, and no instance of one.")
    return instances.filter(workflow_name__in=names) if names else instances
