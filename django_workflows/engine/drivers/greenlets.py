"""Switching greenlets without confusing coverage tools.

A trace function belongs to a thread, and keeps a stack of the frames that it has seen entered.
Each greenlet therefore gets its own, as a new thread would, and has it back after each switch.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from greenlet import greenlet


def start_greenlet(function: Callable[..., object], *args: Any) -> None:
    """Run `function` until it first switches away. When it ends, the caller's greenlet goes on."""
    if (tracer := sys.gettrace()) is None:
        greenlet(function).switch(*args)
        return

    def traced() -> None:
        sys.settrace(threading.gettrace() or tracer)
        try:
            function(*args)
        finally:
            sys.settrace(None)

    switch(greenlet(traced))


def switch(target: greenlet) -> None:
    if (tracer := sys.gettrace()) is None:
        target.switch()
        return
    sys.settrace(None)
    try:
        target.switch()
    finally:
        sys.settrace(tracer)
