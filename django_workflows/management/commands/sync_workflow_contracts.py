from __future__ import annotations

from pathlib import Path
from textwrap import fill
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from pydantic import PydanticUserError

from ...compatibility.contracts.contract import Contract
from ...compatibility.contracts.folder import Folder
from ...compatibility.contracts.review import Verdict, review
from ...errors import WorkflowError
from ...registry import Definition, registry


class Command(BaseCommand):
    help = "Write a contract file for each new workflow version, and refuse unsafe changes."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--check", action="store_true", help="Write nothing, and fail if a file is missing.")
        add(
            "--allow-breaking",
            action="store_true",
            help="Accept new versions that are breaking or require migration.",
        )
        add("--dir", default="workflow-contracts", help="The folder (./workflow-contracts).")

    def handle(self, *args: str, **options: Any) -> None:
        self.verbosity = options["verbosity"]
        try:
            self._sync(Folder(Path(options["dir"])), options["check"], options["allow_breaking"])
        except (OSError, WorkflowError) as error:
            raise CommandError(error) from error

    def _sync(self, folder: Folder, check: bool, allow_breaking: bool) -> None:
        current = [_contract_of(each) for each in registry.all() if not each.is_internal]
        verdicts = review(current, folder.read(), allow_breaking)
        for verdict in verdicts:
            self._report(verdict)
        if refused := [f"{v.contract} ({v.summary})" for v in verdicts if v.objection]:
            raise CommandError(f"Nothing was written. Refused: {'; '.join(refused)}.")
        new = [verdict.contract for verdict in verdicts if verdict.is_new]
        if check and new:
            missing = ", ".join(folder.path_of(contract).name for contract in new)
            raise CommandError(
                f"Missing from {folder.path.resolve()}: {missing}. Run this command without "
                "--check, and commit what it writes."
            )
        for contract in new:
            folder.write(contract)
            self._say(f"Wrote {folder.path_of(contract)}")
        self._say(self.style.SUCCESS(f"{len(verdicts)} contract(s) match the code."))

    def _report(self, verdict: Verdict) -> None:
        if not (verdict.objection or verdict.is_new or self.verbosity > 1):
            return
        lines = [f"{verdict.contract}: {verdict.summary}"]
        lines += [f"  - {difference}" for difference in verdict.differences]
        if verdict.objection is None:
            self._say("\n".join(lines))
        else:
            advice = fill(
                verdict.objection,
                100,
                initial_indent="  ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            self.stdout.write("\n".join([self.style.ERROR(lines[0]), *lines[1:], advice]))

    def _say(self, text: str) -> None:
        if self.verbosity:
            self.stdout.write(text)


def _contract_of(definition: Definition) -> Contract:
    try:
        return Contract.of(definition)
    except PydanticUserError as error:
        raise CommandError(
            f"A type of the workflow {definition.name!r} has no JSON Schema: {error.message}. "
            "Annotate it with pydantic's WithJsonSchema."
        ) from error
