"""Stopping code that catches every exception in a loop."""

from __future__ import annotations

import sys
from traceback import walk_stack
from types import FrameType
from typing import Any, NoReturn

MAX_CATCHES = 100
_ENGINE = "django_workflows.engine."


def break_out(interruption: type[BaseException], round: int) -> None:
    """Raise from the next line that users' code runs, which is in its handler, past its `try`.

    A trace function can raise only once, and the handler may be in any of the users' frames, so
    each round picks another.
    """
    frames: list[FrameType] = []
    for frame, _ in walk_stack(sys._getframe()):
        if not str(frame.f_globals.get("__name__")).startswith(_ENGINE):
            frames.append(frame)
        elif frames:
            break

    def interrupt(frame: FrameType, event: str, argument: Any) -> Any:
        return stop() if event == "line" else interrupt

    def stop() -> NoReturn:
        raise interruption

    sys.settrace(lambda frame, event, argument: None)
    frames[round % len(frames)].f_trace = interrupt
