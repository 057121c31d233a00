"""Workflows that are written once, with `await`, and registered as both plain and async."""

import inspect
from functools import partial, wraps

from django_workflows import workflow

FLAVOURS = ("plain", "async")


class _Ready:
    def __init__(self, value):
        self.value = value

    def __await__(self):
        return self.value
        yield


def _finish(value):
    """Plain steps block, so code that awaits nothing else ends in one go."""
    while inspect.isawaitable(value):
        try:
            next(value.__await__())
        except StopIteration as end:
            value = end.value
        else:
            raise AssertionError("A plain workflow awaited something other than a step.")
    return value


def _blocking(argument):
    """A module's plain functions hold no steps. Left alone, their tracebacks stay true."""
    is_local = inspect.isfunction(argument) and "<" in argument.__qualname__
    if is_local or inspect.iscoroutinefunction(argument) or isinstance(argument, partial):
        return lambda *args: _finish(argument(*args))
    return argument


class AwaitablePlainSteps:
    """The real plain `Steps`, with outcomes that can be awaited."""

    def __init__(self, step):
        self._step = step

    def __getattr__(self, name):
        method = getattr(self._step, name)
        return lambda *args, **options: _Ready(method(*map(_blocking, args), **options))


def flavoured(flavour, name, body, **options):
    @wraps(body)
    def plain(event, step):
        return _finish(body(event, AwaitablePlainSteps(step)))

    return workflow(name, **options)(plain if flavour == "plain" else body)


def in_both_flavours(name, **options):
    """For module level, where runners find it. Gives the workflows by flavour."""
    return lambda body: {
        each: flavoured(each, f"{name}-{each}", body, **options) for each in FLAVOURS
    }
