"""Runners' liveness on SQLite, where a long transaction would hold up their heartbeats."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout


def presence_lock(connection: Any, runner_id: int) -> BaseFileLock:
    """The lock that a runner holds for as long as its process lives."""
    database = Path(str(connection.settings_dict["NAME"])).resolve()
    return FileLock(f"{database}-runner-{runner_id}.lock", blocking=False, thread_local=False)


def is_present(connection: Any, runner_id: int) -> bool:
    lock = presence_lock(connection, runner_id)
    try:
        with lock:
            Path(lock.lock_file).unlink(missing_ok=True)
    except Timeout:
        return True
    return False
