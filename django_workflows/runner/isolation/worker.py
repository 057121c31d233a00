"""The process that runs isolated functions, one at a time."""

from __future__ import annotations

import faulthandler
import os
import sys
from contextlib import suppress
from io import TextIOWrapper
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import django
from django.db import Error, connections

from ...engine.isolation.callee import perform
from ...errors import WorkflowUsageError


class _RemoteLink:
    """Its messages are read by `Child`."""

    def __init__(self, channel: Connection[Any, Any]) -> None:
        self._channel = channel
        self._pid = os.getpid()

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def begin(self) -> None:
        self._send("begin")
        # The runner answers only if the step is still wanted.
        self._channel.recv()

    def emit(self, payload_json: str) -> None:
        self._send("emit", payload_json)

    def is_cancelled(self) -> bool:
        self._send("is_cancelled")
        return bool(self._channel.recv())

    def _send(self, *message: str) -> None:
        if self.is_forked:
            raise WorkflowUsageError(
                "tx.emit() and tx.cancelled work only in the step's own process, not in its forks."
            )
        self._channel.send(message)


def serve(channel: Connection[Any, Any]) -> None:
    """Until the runner closes the channel."""
    _prepare_process()
    _set_up_django(channel.recv())
    link = _RemoteLink(channel)
    with suppress(EOFError, ConnectionError):
        while True:
            outcome = perform(channel.recv(), link, is_interruption=lambda error: False)
            if link.is_forked:
                os._exit(0)
            _drop_connections()
            sys.stdout.flush()
            sys.stderr.flush()
            channel.send(outcome)


def _prepare_process() -> None:
    faulthandler.enable()
    # What a step has printed must not be lost when it is killed.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # When memory runs out, Linux then kills this process rather than the runner.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _set_up_django(database_names: dict[str, Any]) -> None:
    for alias, database in connections.settings.items():
        # Under a test, the settings module names the real database.
        database["NAME"] = database_names.get(alias, database["NAME"])
        # A pool would keep connections open between calls.
        database["OPTIONS"].pop("pool", None)
    django.setup()


def _drop_connections() -> None:
    for connection in connections.all(initialized_only=True):
        with suppress(Error):
            connection.close()
        # Closing does not reset the object: one left in an atomic block would stay broken.
        del connections[connection.alias]
