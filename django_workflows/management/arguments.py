"""Argument types that the commands share."""

from __future__ import annotations

from argparse import ArgumentTypeError
from datetime import timedelta

from ..errors import InvalidDuration
from ..values.durations import parse_duration


def duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except InvalidDuration as error:
        raise ArgumentTypeError(str(error)) from None


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1.")
    return int(text)
