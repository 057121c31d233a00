"""What a run did, and what must be true of it."""

from collections import Counter
from dataclasses import dataclass

from tests.support.journal import Journal

from .vocabulary import mix


@dataclass
class Run:
    name: str
    ending: tuple
    calls: list
    undos: list
    reports: list
    # The engine's account of an ending that is not a success.
    error: str = ""

    @classmethod
    def read(cls, name, ending, error=""):
        journals = (Journal(f"{name} {kind}").lines() for kind in ("calls", "undos", "reports"))
        return cls(name, ending, *journals, error)

    @classmethod
    def of_instance(cls, name, instance):
        instance.refresh_from_db()
        if instance.status == "complete":
            return cls.read(name, ("complete", instance.output))
        error = f"{instance.status}, {instance.error}\n{instance.traceback}"
        return cls.read(name, (instance.status, instance.error_name), error)


def _require(condition, run, fault, details):
    __tracebackhide__ = True
    if not condition:
        raise AssertionError(f"{run.name}: {fault}: {details}")


def check_consistent(run):
    """In whatever order things finished, the last replay must agree with the calls made."""
    _require(len(run.reports) == 1, run, "did not reach its end once", run.error or run.ending)
    [report] = run.reports
    endings = [("complete", report["value"]), ("errored", "Declined")]
    _require(run.ending in endings, run, "wrong ending", run.error or run.ending)

    requested = Counter(label for label, _, _ in report["requests"])
    repeated = [label for label, times in requested.items() if times > 1]
    _require(not repeated, run, "code ran twice in one passage", repeated)

    requests = {label: (value, attempts) for label, value, attempts in report["requests"]}
    requests["end"] = (report["value"], 1)
    times_called = Counter(label for label, _ in run.calls)
    for label, value in run.calls:
        # Replay does not enter a finished callback, so the report lacks its nested steps.
        if label.startswith("nested"):
            _require(times_called[label] <= 3, run, "a callback ran again", label)
            continue
        _require(label in requests, run, "replay did not come by a call", label)
        expected, attempts = requests[label]
        _require(value == expected, run, "replay passed other arguments", label)
        _require(times_called[label] <= attempts, run, "a callback ran again", label)

    for label, value in report["answers"]:
        expected, attempts = requests[label]
        _require(value == mix(label, expected), run, "a step gave another call's result", label)
        _require(times_called[label] == attempts, run, "a callback did not run", label)

    results = [[label, mix(label, value)] for label, value in run.calls]
    for undo in run.undos:
        _require(undo in results and run.undos.count(undo) == 1, run, "a wrong undo", undo)


def _comparable(calls):
    """The body's calls in the order made, and then those of branches and tasks, sorted."""
    return sorted(calls, key=lambda call: "" if call[0].startswith("body") else call[0])


def check_same(run, expected):
    _require(run.reports, run, "did not reach its end once", run.error or run.ending)
    for kind in ("calls", "undos"):
        got, wanted = _comparable(getattr(run, kind)), _comparable(getattr(expected, kind))
        details = f"\n  got    {got}\n  wanted {wanted}"
        _require(got == wanted, run, f"other {kind} than Python's", details)
    details = f"{run.ending}, not {expected.ending} {run.error}"
    _require(run.ending == expected.ending, run, "another result than Python's", details)
