"""Real child processes on the test database."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from django.db import connection

from .waiting import eventually

ROOT = Path(__file__).resolve().parents[2]


def database_url():
    """The URL of the test database, not of the one that it was created from."""
    name = quote(str(connection.settings_dict["NAME"]))
    if connection.vendor == "sqlite":
        return f"sqlite:///{name}"
    server = urlsplit(os.environ["DATABASE_URL"])
    return f"{server.scheme}://{server.netloc}/{name}?{server.query}".removesuffix("?")


class PythonProcess(subprocess.Popen):
    """`python *args` in a process group of its own, with its output in `log`."""

    def __init__(self, args, *, env, log_path):
        self._log_path = log_path
        with log_path.open("ab") as log:
            super().__init__(
                [sys.executable, "-W", "error::DeprecationWarning", *map(str, args)],
                cwd=ROOT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait(self, timeout=60):
        return super().wait(timeout)

    def wait_for_log(self, text, timeout=30):
        eventually(
            lambda: self.poll() is not None or text in self.log,
            timeout,
            message=f"{text!r} was not logged",
        )
        assert text in self.log, f"Exited with {self.returncode} before logging {text!r}"

    def signal_group(self, signum):
        """Signal the process and its children, as a terminal or a power cut would."""
        os.killpg(self.pid, signum)

    def reap(self):
        # macOS answers EPERM for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            self.signal_group(signal.SIGKILL)
        self.wait()
