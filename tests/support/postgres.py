"""A throwaway PostgreSQL cluster on loopback, made from the installed binaries."""

from __future__ import annotations

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self


class PostgresNotInstalled(RuntimeError):
    pass


def find_binaries() -> Path:
    """The server's `bin` directory: on PATH, else pg_config's, else Debian's newest."""
    directories = os.get_exec_path()
    if pg_config := shutil.which("pg_config"):
        answer = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        directories += answer.stdout.splitlines()
    debian = Path("/usr/lib/postgresql").glob("[0-9]*/bin")
    directories += map(str, sorted(debian, key=lambda path: -float(path.parent.name)))
    # Client-only packages may ship pg_config and even initdb, so look for the server itself.
    server = shutil.which("postgres", path=os.pathsep.join(directories))
    if server is None:
        raise PostgresNotInstalled("no PostgreSQL server is installed")
    return Path(server).resolve().parent


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _server_account() -> dict[str, Any]:
    """Arguments for `subprocess`: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class PostgresCluster:
    """`with PostgresCluster({"max_connections": 200}) as cluster:` starts one, then removes it.

    Data, port and password outlive `stop()` and `crash()`, so `start()` brings it back.
    """

    host = "127.0.0.1"
    user = "postgres"

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self.binaries = find_binaries()
        self.settings = dict(settings or {})
        self.port = free_port()
        self.password = secrets.token_hex(16)
        self.directory = Path(tempfile.mkdtemp(prefix="django-workflows-postgres-"))
        self._data = self.directory / "data"
        self._log = self.directory / "server.log"
        self._account = _server_account()
        if self._account:
            os.chown(self.directory, self._account["user"], self._account["group"])

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()

    @property
    def url(self) -> str:
        return self.url_for("postgres")

    def url_for(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def start(self) -> None:
        """Returns once the server accepts connections."""
        if not self._data.exists():
            self._initialize()
        self._configure()
        self._run("pg_ctl", "start", "--wait", f"--log={self._log}")

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def crash(self) -> None:
        """End every process with no checkpoint: the next start recovers from the WAL."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def remove(self) -> None:
        try:
            if (self._data / "postmaster.pid").exists():
                self.crash()
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _initialize(self) -> None:
        password_file = self.directory / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)  # For the server's account; the directory keeps others out.
        self._run(
            "initdb",
            f"--username={self.user}",
            f"--pwfile={password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )

    def _configure(self) -> None:
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": "",
            **self.settings,
        }
        with (self._data / "postgresql.auto.conf").open("w") as file:
            for name, value in settings.items():
                escaped = str(value).replace("\\", "\\\\").replace("'", "''")
                print(f"{name} = '{escaped}'", file=file)

    def _run(self, program: str, *args: str) -> None:
        done = subprocess.run(
            [self.binaries / program, f"--pgdata={self._data}", *args],
            cwd=self.directory,
            capture_output=True,
            text=True,
            **self._account,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stderr}{self.log}")
