"""Callbacks that leave a trace, and ways to read it."""

from tests.testapp.models import Entry


class Declined(Exception):
    pass


class Flaky:
    """A callback that fails its first `failures` calls."""

    def __init__(self, failures=float("inf"), error=None):
        self.failures = failures
        self.error = error or Declined("no")
        self.calls = 0

    def __call__(self):
        self.calls += 1
        if self.calls <= self.failures:
            raise self.error
        return self.calls


def write(label):
    Entry.objects.create(label=label)
    return label


def written():
    return list(Entry.objects.order_by("pk").values_list("label", flat=True))


def fresh(instance):
    instance.refresh_from_db()
    return instance


def history(instance):
    return {step.key: step.status for step in instance.steps.all()}


def assert_errored(instance, name, *fragments):
    __tracebackhide__ = True
    assert fresh(instance).status == "errored"
    assert instance.error["name"] == name, instance.traceback
    for fragment in fragments:
        assert fragment in instance.error["message"]
