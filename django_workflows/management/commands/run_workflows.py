from __future__ import annotations

import gc
import os
import signal
from argparse import ArgumentTypeError
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError, connections

from ...db.transient import is_transient
from ...models import WorkflowRunner
from ...models.tables import caller_session
from ...registry import Definition, registry
from ...runner.console import console_logging
from ...runner.forks import handling_signals
from ...runner.process import Options, Runner
from ...runner.program import Program
from ...runner.reloading import ReloadingSupervisor, watch_code
from ...runner.supervisor import REPLACE_ME, SUPERVISED, Supervisor, send_pulses
from ...runner.threads import ThreadLost
from ...testing.burst import InlineBurst
from ..arguments import duration, positive, queue_names


class Command(BaseCommand):
    help = "Run workflows until stopped. SIGTERM or Ctrl-C lets running steps finish."
    _program: Program | None = None
    """None under `call_command()`, where the process is the caller's."""

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--concurrency", type=positive, help="A fixed number of threads for plain code.")
        add("--processes", type=positive, default=1, help="Runner processes to supervise (1).")
        add("--queue", action="append", metavar="NAME", help="Run only this queue. Repeatable.")
        add("--burst", action="store_true", help="Exit once nothing is due or running.")
        add(
            "--shutdown-grace",
            type=duration,
            default=timedelta(seconds=25),
            metavar="DURATION",
            help="How long running steps get to finish at a shutdown (25 s).",
        )
        add("--reload", action="store_true", help="Restart when code changes. Needs DEBUG.")

    def run_from_argv(self, argv: list[str]) -> None:
        self._program = Program()
        # Start-up's objects live for ever, and a thousand passages hold many that form no cycles.
        gc.freeze()
        gc.set_threshold(50_000)
        super().run_from_argv(argv)

    def handle(self, *args: str, **options: Any) -> None:
        with console_logging(options["verbosity"]):
            self._handle(options)

    def _handle(self, options: dict[str, Any]) -> None:
        try:
            # call_command() does not parse keyword arguments.
            grace = duration(options["shutdown_grace"]).total_seconds()
            processes = positive(str(options["processes"]))
            threads = options["concurrency"]
            threads = None if threads is None else positive(str(threads))
            runner_options = Options(threads, options["burst"], grace)
        except ArgumentTypeError as error:
            raise CommandError(str(error)) from None
        definitions = _in_queues(options["queue"])
        if options["reload"] and (not settings.DEBUG or processes > 1 or options["burst"]):
            raise CommandError("--reload needs DEBUG, one process and no --burst.")
        if unshared := _unshared_data():
            if not options["burst"]:
                raise CommandError(
                    f"A runner cannot share {unshared}. Add --burst to run what is due on this "
                    "connection, or in tests use django_workflows.testing.Harness."
                )
            InlineBurst(definitions).run()
            return
        connections.close_all()

        if os.environ.pop(SUPERVISED, None):
            self._program = self._program or Program()
            runner = Runner(definitions, runner_options)
            if options["reload"]:
                watch_code(runner.replace)
            else:
                send_pulses(on_orphaned=runner.stop)
            self._run_runner(runner, is_supervised=True)
        elif options["reload"]:
            self._run(ReloadingSupervisor(Program().command, grace))
        elif processes > 1:
            if self._program is None:
                raise CommandError(
                    "--processes runs this process's command line again for each child, so "
                    "call_command() cannot use it. Run manage.py run_workflows instead."
                )
            _require_tables()
            self._run(Supervisor(self._program.command, processes, grace, options["burst"]))
        else:
            self._run_runner(Runner(definitions, runner_options), is_supervised=False)

    def _run_runner(self, runner: Runner, *, is_supervised: bool) -> None:
        program = self._program
        try:
            self._run(runner)
        except ThreadLost as loss:
            if program is None:
                raise CommandError(str(loss)) from loss
            program.exit(1)
        if runner.replacement_reason is None:
            return
        if program is None:
            if not runner.was_told_to_stop:
                raise CommandError(f"The runner must be replaced: {runner.replacement_reason}")
        elif runner.was_told_to_stop:
            program.exit(0)
        elif is_supervised:
            program.exit(REPLACE_ME)
        else:
            program.restart()

    def _run(self, service: Runner | Supervisor) -> None:
        interrupts = 0

        def on_signal(number: int, frame: object) -> None:
            nonlocal interrupts
            interrupts += number == signal.SIGINT
            service.stop(hurry=interrupts > 1)

        try:
            with handling_signals(on_signal):
                service.run()
        except DatabaseError as error:
            raise _cannot_start(error) from error


def _unshared_data() -> str | None:
    """Words for what only the caller's connection can safely use."""
    connection: Any = caller_session().connection
    if connection.in_atomic_block:
        return "its caller's open transaction"
    if connection.vendor == "sqlite" and connection.is_in_memory_db():
        return "an in-memory SQLite database"
    return None


def _require_tables() -> None:
    """A supervisor would keep starting children that cannot run."""
    try:
        WorkflowRunner.objects.exists()
    except DatabaseError as error:
        # The children wait for a database that is only down.
        if not is_transient(error):
            raise _cannot_start(error) from error
    finally:
        connections.close_all()


def _cannot_start(error: DatabaseError) -> CommandError:
    return CommandError(f"The runner cannot start: {error}\nHave you run `migrate`?")


def _in_queues(queues: list[str] | str | None) -> list[Definition]:
    if not queues:
        return registry.all()
    wanted = queue_names(queues)
    # Any runner's work may call for a hook.
    return [each for each in registry.all() if each.queue in wanted or each.hook]
