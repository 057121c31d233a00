"""One body, two workflows. Tests write `async def`, and get it as a plain workflow too."""

from functools import wraps
from inspect import iscoroutinefunction

from django_workflows import workflow

FLAVOURS = ("plain", "async")


def flavoured(flavour, name, body, **options):
    return workflow(name, **options)(_as_plain_workflow(body) if flavour == "plain" else body)


def both(name, **options):
    """For module-level workflows that a runner must find. Gives them by flavour."""
    return lambda body: {
        each: flavoured(each, f"{name}-{each}", body, **options) for each in FLAVOURS
    }


def _as_plain_workflow(body):
    @wraps(body)
    def plain(event, step):
        return _finish(body(event, _Awaited(step)))

    return plain


class _Awaited:
    """A plain workflow's steps, behind an `await` that never yields."""

    def __init__(self, step):
        self._step = step
        self.set_state = step.set_state

    def __getattr__(self, name):
        async def call(*args, **options):
            return getattr(self._step, name)(*map(_as_plain, args), **options)

        return call


def _as_plain(value):
    return (lambda *args: _finish(value(*args))) if iscoroutinefunction(value) else value


def _finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("A body for both flavours may await only steps.")
