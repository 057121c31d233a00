"""`health`, for probes."""

from __future__ import annotations

import socket
from argparse import ArgumentParser
from concurrent.futures import Future
from datetime import timedelta
from threading import Thread
from typing import Any

from django.db import Error, connections

from ...engine.steps.transaction import fulfil
from ...models import WorkflowRunner
from ...values.durations import format_duration, waitable
from ..arguments import duration, queue_names
from .reports import Report
from .runners import queues_of, runner_data, runner_table


def add_health(parser: ArgumentParser) -> None:
    parser.add_argument("--any-host", action="store_true", help="Count every host's runners.")
    parser.add_argument(
        "--queue", action="append", metavar="NAME", help="Require a runner of it. Repeatable."
    )
    parser.add_argument(
        "--timeout",
        type=duration,
        default=timedelta(seconds=5),
        metavar="DURATION",
        help="How long the database has to answer (5 s).",
    )


def health(options: dict[str, Any]) -> Report:
    """Exit with 1 unless this host has a working runner."""
    queues = queue_names(options["queue"] or [])
    host = None if options["any_host"] else socket.gethostname()
    answer: Future[list[WorkflowRunner]] = Future()
    # A daemon, because no timeout of the driver's covers every way in which a query can hang.
    Thread(target=fulfil, args=(answer, lambda: _live_runners(host)), daemon=True).start()
    runners = []
    try:
        runners = answer.result(waitable(options["timeout"].total_seconds()))
        failure = _what_is_missing(runners, queues, host or "any host")
    except TimeoutError:
        failure = f"The database did not answer within {format_duration(options['timeout'])}."
    except Error as error:
        failure = f"The database cannot be read: {error}"
    data = {"healthy": failure is None, "reason": failure, "runners": [*map(runner_data, runners)]}
    return Report(data, runner_table(runners), failure)


def _what_is_missing(runners: list[WorkflowRunner], queues: set[str], place: str) -> str | None:
    by_scope = {"": runners} | {
        f" for the queue {queue!r}": [each for each in runners if queue in queues_of(each)]
        for queue in sorted(queues)
    }
    for scope, able in by_scope.items():
        if not able:
            return f"No runner is alive on {place}{scope}."
        if all(each.is_stalled for each in able):
            return f"Every runner on {place}{scope} is stalled."
    return None


def _live_runners(host: str | None) -> list[WorkflowRunner]:
    try:
        runners = WorkflowRunner.objects.order_by("pk")
        return list((runners if host is None else runners.filter(host=host)).alive())
    finally:
        connections.close_all()
