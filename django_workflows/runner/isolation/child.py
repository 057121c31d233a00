"""The runner's handle on one worker and its guardian."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from math import inf
from multiprocessing import Pipe
from pathlib import Path
from time import monotonic

from django.conf import ENVIRONMENT_VARIABLE
from django.db import connections

from ...engine.isolation.messages import Call, Caller, Outcome
from ...errors import StepCrashed, WorkflowUsageError

_GUARDIAN = Path(__file__).with_name("guardian.py")
_CHECK_SECONDS = 0.05
_START_SECONDS = 300
_KILL_SECONDS = 5


class Child:
    def __init__(self) -> None:
        if os.name != "posix" or ENVIRONMENT_VARIABLE not in os.environ:
            raise WorkflowUsageError(
                "isolate=True needs a system with fork(), such as Linux or macOS, and settings "
                f"that a new process can find through {ENVIRONMENT_VARIABLE}."
            )
        self.used_at = monotonic()
        self._lifeline, lifeline = Pipe()
        self._channel, channel = Pipe()
        with lifeline, channel:
            descriptors = lifeline.fileno(), channel.fileno()
            self._guardian = subprocess.Popen(
                [sys.executable, "-P", _GUARDIAN, *map(str, (os.getpid(), *descriptors))],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                # What kills the runner's process group must leave the guardian to clean up.
                start_new_session=True,
            )
            self._lifeline.send(sys.path)
            self._channel.send({alias: db["NAME"] for alias, db in connections.settings.items()})

    @property
    def is_usable(self) -> bool:
        """Between calls, the channel has something to read only if the worker has died."""
        return not self._channel.poll()

    def run(self, call: Call, caller: Caller) -> Outcome:
        """If this raises, the processes are gone."""
        try:
            outcome = self._converse(call, caller)
        except (EOFError, ConnectionError):
            # A worker that is exiting closes the channel a moment before it has an exit code.
            raise StepCrashed(_describe_end(self.stop(patience=_KILL_SECONDS))) from None
        except BaseException:
            self.stop()
            raise
        self.used_at = monotonic()
        return outcome

    def _converse(self, call: Call, caller: Caller) -> Outcome:
        channel, begin_by = self._channel, monotonic() + _START_SECONDS
        channel.send(call)
        while True:
            match channel.recv() if channel.poll(_CHECK_SECONDS) else None:
                case Outcome() as outcome:
                    return outcome
                case ("begin",):
                    caller.check()
                    caller.begin()
                    begin_by = inf
                    channel.send(True)
                case ("emit", payload_json):
                    caller.emit(payload_json)
                case ("is_cancelled",):
                    channel.send(caller.is_cancelled())
            caller.check()
            if monotonic() > begin_by:
                raise StepCrashed(f"The step's process did not start within {_START_SECONDS} s.")

    def hang_up(self) -> None:
        """An idle worker then exits in good order."""
        self._channel.close()

    def stop(self, patience: float = 0) -> int | None:
        """Kill what is left after `patience` seconds. Gives the worker's exit code, if known."""
        code = None
        with self._lifeline, suppress(EOFError, ConnectionError, subprocess.TimeoutExpired):
            if self._lifeline.poll(patience):
                code = self._lifeline.recv()
            else:
                self._lifeline.send("kill")
            self._guardian.wait(_KILL_SECONDS)
        # In case the guardian itself was killed, or is stuck.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guardian.pid, signal.SIGKILL)
        self._guardian.wait()
        self.hang_up()
        return code


def _describe_end(code: int | None) -> str:
    if code is None:
        return "The step's process stopped answering, and was killed."
    if code >= 0:
        return f"The step's process exited with code {code}. The runner's output may say why."
    hint = " Most often, it has run out of memory." if -code == signal.SIGKILL else ""
    return f"The step's process was ended by signal {-code} ({signal.strsignal(-code)}).{hint}"
