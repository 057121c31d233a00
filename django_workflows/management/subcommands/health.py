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
from ..arguments import duration
from .reports import Report, table


def add_health(parser: ArgumentParser) -> None:
    parser.add_argument("--any-host", action="store_true", help="Count every host's runners.")
    parser.add_argument(
        "--timeout",
        type=duration,
        default=timedelta(seconds=5),
        metavar="DURATION",
        help="How long the database has to answer (5 s).",
    )


def health(options: dict[str, Any]) -> Report:
    """Exit with 1 unless this host has a live runner."""
    host = None if options["any_host"] else socket.gethostname()
    answer: Future[list[WorkflowRunner]] = Future()
    # A daemon, because no timeout of the driver's covers every way in which a query can hang.
    Thread(target=fulfil, args=(answer, lambda: _live_runners(host)), daemon=True).start()
    runners = []
    try:
        runners = answer.result(waitable(options["timeout"].total_seconds()))
        failure = None if runners else f"No runner is alive on {host or 'any host'}."
    except TimeoutError:
        failure = f"The database did not answer within {format_duration(options['timeout'])}."
    except Error as error:
        failure = f"The database cannot be read: {error}"
    data = {
        "healthy": failure is None,
        "reason": failure,
        "runners": [
            {"id": each.pk, "host": each.host, "pid": each.pid, "draining": each.draining}
            for each in runners
        ],
    }
    rows = [
        [each, "draining" if each.draining else "healthy", each.heartbeat_at] for each in runners
    ]
    return Report(data, table(rows, "Runner", "State", "Last heartbeat") if rows else "", failure)


def _live_runners(host: str | None) -> list[WorkflowRunner]:
    try:
        runners = WorkflowRunner.objects.order_by("pk")
        return list((runners if host is None else runners.filter(host=host)).alive())
    finally:
        connections.close_all()
