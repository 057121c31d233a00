"""Noticing that one of the runner's own threads has died."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..engine.log import logger

_PREFIX = "workflows-"


class ThreadLost(Exception):
    """The runner cannot go on without one of its threads."""


def start(name: str, target: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=_PREFIX + name, daemon=True)
    thread.start()
    return thread


def report_loss(name: str, cause: BaseException | None) -> ThreadLost:
    loss = ThreadLost(f"The runner lost its {name} thread to {cause!r}.")
    logger.error("%s", loss, exc_info=cause)
    return loss


@contextmanager
def watching(on_loss: Callable[[ThreadLost], object]) -> Iterator[None]:
    """Report every thread named `workflows-...` that an exception ends."""
    others_hook = threading.excepthook

    def hook(death: threading.ExceptHookArgs) -> None:
        if death.thread is None or not death.thread.name.startswith(_PREFIX):
            others_hook(death)
            return
        on_loss(report_loss(death.thread.name.removeprefix(_PREFIX), death.exc_value))

    threading.excepthook = hook
    try:
        yield
    finally:
        threading.excepthook = others_hook
