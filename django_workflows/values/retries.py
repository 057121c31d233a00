"""A step's retry policy."""

from __future__ import annotations

import random
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias, get_args

from ..errors import InvalidInput
from .durations import Duration, parse_duration

Backoff: TypeAlias = Literal["constant", "linear", "exponential"]

_MAX_LIMIT = 1_000_000_000
_LONGEST_DELAY = timedelta(days=36_500)


@dataclass(frozen=True, init=False)
class Retries:
    """Up to `limit` more attempts after the first, the first of them after `delay`."""

    limit: int
    delay: timedelta
    backoff: Backoff
    max_delay: timedelta | None
    jitter: bool

    def __init__(
        self,
        limit: int,
        delay: Duration,
        backoff: Backoff = "constant",
        max_delay: Duration | None = None,
        jitter: bool = False,
    ) -> None:
        if type(limit) is not int or not 0 <= limit <= _MAX_LIMIT:
            raise InvalidInput(
                f"The retry limit must be a whole number from 0 to {_MAX_LIMIT:,}, not {limit!r}."
            )
        spelling = str(backoff).strip().lower()
        if spelling not in get_args(Backoff):
            raise InvalidInput(
                f"The backoff must be 'constant', 'linear' or 'exponential', not {backoff!r}."
            )
        vars(self).update(
            limit=limit,
            delay=parse_duration(delay),
            backoff=spelling,
            max_delay=None if max_delay is None else parse_duration(max_delay),
            jitter=jitter,
        )

    def seconds_after(self, failures: int) -> float:
        """How long to wait after that many failures."""
        factor = {"constant": 1, "linear": failures, "exponential": 2.0 ** min(failures - 1, 64)}
        longest = _LONGEST_DELAY if self.max_delay is None else self.max_delay
        seconds = min(self.delay.total_seconds() * factor[self.backoff], longest.total_seconds())
        return random.uniform(seconds / 2, seconds) if self.jitter else seconds


def check_retries(retries: object) -> Retries | None:
    if retries is None or isinstance(retries, Retries):
        return retries
    raise InvalidInput(f"retries takes a policy such as Retries(3, '5 s'), not {retries!r}.")
