"""`--reload`. A reload is a shutdown: were it a crash, a few edits would error an instance.

The runner watches the modules that it has imported. One that cannot start watches nothing, so
then its supervisor waits for the next save.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import main_thread

from django.apps import apps
from django.utils import autoreload

from ..engine.log import logger
from . import threads
from .supervisor import REPLACE_ME, Child, Supervisor

_LOOK_SECONDS = 0.5


def watch_code(replace: Callable[[str], object]) -> None:
    def watch() -> None:
        reloader = autoreload.get_reloader()
        # This is how Django's reloader tells of a change.
        with suppress(SystemExit):
            reloader.run(main_thread())
        replace("its code has changed.")

    threads.start("reloader", watch)


class ReloadingSupervisor(Supervisor):
    def __init__(self, command: Sequence[str], grace: float) -> None:
        super().__init__(command, 1, grace, burst=False)
        self._saves: dict[Path, int] = {}

    def _spawn(self) -> Child:
        self._saves = _last_saves()
        # With no pulse, a debugger can have the terminal, and hold the runner for any time.
        return Child(self._command)

    def _before_replacing(self, child: Child) -> None:
        if child.returncode not in (0, REPLACE_ME):
            logger.error("The runner ended with %d. Waiting for the next save.", child.returncode)
            while not self._stopping and _last_saves() == self._saves:
                self._alarm.sleep(_LOOK_SECONDS)


def _last_saves() -> dict[Path, int]:
    """Also of the project's files that this process never imported, such as a new module."""
    files = set(autoreload.iter_all_python_module_files())
    for folder in filter(_is_in_project, {each.parent for each in files}):
        files.update(folder.glob("*.py"))
    for folder in filter(_is_in_project, (Path(app.path) for app in apps.get_app_configs())):
        files.update(folder.rglob("*.py"))
    saves = {}
    for file in files:
        # An editor may save by replacing the file.
        with suppress(OSError):
            saves[file] = file.stat().st_mtime_ns
    return saves


def _is_in_project(folder: Path) -> bool:
    return not any(
        folder.is_relative_to(Path(each, "lib")) for each in (sys.prefix, sys.base_prefix)
    )
