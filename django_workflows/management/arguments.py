"""Argument types that the commands share."""

from __future__ import annotations

from argparse import ArgumentTypeError
from datetime import timedelta
from difflib import get_close_matches

from django.core.management.base import CommandError

from ..errors import InvalidDuration
from ..models import WorkflowInstance
from ..registry import registry
from ..values.durations import parse_duration


def duration(text: str | timedelta) -> timedelta:
    try:
        return parse_duration(text)
    except InvalidDuration as error:
        raise ArgumentTypeError(str(error)) from None


def lowered(text: str) -> str:
    return text.strip().lower()


def workflow_name(text: str) -> str:
    """A name that is registered, or that stored instances have."""
    name = text.strip()
    if name in registry.versions:
        return name
    if name.isprintable() and WorkflowInstance.objects.filter(workflow_name=name).exists():
        return name
    close = get_close_matches(name.lower(), registry.versions, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "`workflows stats` lists the names."
    raise CommandError(f"There is no workflow named {name!r}. {hint}")


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1.")
    return int(text)


def queue_names(queues: list[str] | str) -> set[str]:
    wanted = {queues} if isinstance(queues, str) else set(queues)
    known = {each.queue for each in registry.all()}
    if unknown := wanted - known:
        raise CommandError(
            f"No workflow is in the queue {min(unknown)!r}. The queues are: "
            f"{', '.join(sorted(known))}. Repeat --queue to name several."
        )
    return wanted
