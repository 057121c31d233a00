"""How much of the processor and of memory this process uses, and may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic, process_time

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
"""Of version 2 and of version 1: the limit, the use, and the statistic of cache that can go."""
_SMOOTHING_SECONDS = 0.1


class Machine:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._cgroups = list(_limited_cgroups())
        self._sampled_at, self._processor_seconds = monotonic(), process_time()
        self.processor = 0.0
        """The share of one core that the process has just used."""
        self.resident = self._process.memory_info().rss

    def sample(self) -> None:
        now, seconds = monotonic(), process_time()
        if elapsed := now - self._sampled_at:
            share = (seconds - self._processor_seconds) / elapsed
            self.processor += (share - self.processor) * min(elapsed / _SMOOTHING_SECONDS, 1)
        self._sampled_at, self._processor_seconds = now, seconds
        self.resident = self._process.memory_info().rss

    def free_memory(self) -> float:
        """In bytes, within the limits of the host, of its container and of `ulimit -v`."""
        free = [psutil.virtual_memory().available, *(_free_in(*each) for each in self._cgroups)]
        if (address_space := self._limit("RLIMIT_AS")) < inf:
            free.append(address_space - self._process.memory_info().vms)
        return min(free)

    def open_files_limit(self) -> float:
        return self._limit("RLIMIT_NOFILE")

    def _limit(self, name: str) -> float:
        # Only Linux and FreeBSD tell.
        limit = self._process.rlimit(getattr(psutil, name))[0] if hasattr(psutil, name) else -1
        return inf if limit < 0 else limit


def _limited_cgroups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """The folders of this process's memory cgroup, and of those above it, that set a limit."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                files, own = _CGROUP_FILES[bool(controllers)], Path(path.lstrip("/"))
                for folder in (_CGROUPS / controllers / each for each in (own, *own.parents)):
                    if _free_in(folder, files) < psutil.virtual_memory().total:
                        yield folder, files


def _free_in(folder: Path, files: tuple[str, str, str]) -> float:
    try:
        limit, used = (int((folder / name).read_text()) for name in files[:2])
        statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        return limit - used + int(statistics.get(files[2], 0))
    except (OSError, ValueError):
        return inf
