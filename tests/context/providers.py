"""Providers as projects write them: one on a thread-local, and one on a context variable."""

from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import local

from django_workflows import WorkflowUsageError, current_tx
from tests.support.journal import Journal

_thread = local()
_region = ContextVar("region", default=None)


class Tenant:
    def capture(self):
        return getattr(_thread, "tenant", None)

    @contextmanager
    def enter(self, value):
        before, _thread.tenant = self.capture(), value
        try:
            yield
        finally:
            _thread.tenant = before


class Region:
    def capture(self):
        return _region.get()

    @contextmanager
    def enter(self, value):
        token = _region.set(value)
        try:
            yield
        finally:
            _region.reset(token)


class Fragile(Tenant):
    """Fails for the values that the test has named as broken, until it records a repair."""

    def _check(self, method, value):
        if Journal("broken").lines()[-1:] == [[method, value]]:
            raise LookupError(f"No tenant {value}.")

    def capture(self):
        self._check("capture", value := super().capture())
        return value

    def enter(self, value):
        self._check("enter", value)
        return super().enter(value)


class Middleware:
    def capture(self):
        return None

    @contextmanager
    def enter(self, value):
        with suppress(WorkflowUsageError):
            Journal("middleware").record(current_tx().attempt)
        yield


class Incomplete:
    def capture(self):
        return None


class NoManager(Incomplete):
    def enter(self, value):
        pass


def named(*classes):
    return [f"{__name__}.{each.__name__}" for each in classes]


tenant, region = Tenant(), Region()
