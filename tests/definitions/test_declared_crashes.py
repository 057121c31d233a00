from django_workflows import Action, WaitForSignal, declare_workflow
from tests.support.journal import Gate, Journal
from tests.support.probes import write
from tests.testapp.models import Entry

GATE = Gate("declared")


def append(c, label):
    Journal().record(label)
    if label == "b":
        GATE.pass_through()
    return [*c.state, label]


crashing = declare_workflow(
    "declared-crashing",
    initial_state=lambda input: [],
    steps=[
        Action("a", write, args=["a"], on_result=append, atomic=False),
        WaitForSignal("go", "go", on_signal=append),
        Action("b", write, args=["b"], on_result=append),
        WaitForSignal("late", "never", timeout="10 ms", on_timeout=lambda c: append(c, "late")),
    ],
)


def test_a_kill_between_an_action_and_its_state_loses_and_repeats_nothing(start_runner, journal):
    options = {"modules": [__name__], "workflows_settings": {"RUNNER_TIMEOUT": "2 s"}}
    instance = crashing.start()
    instance.send_event("go", "signal")
    doomed = start_runner(**options)
    GATE.wait_until_reached(timeout=60)
    doomed.reap()
    instance.refresh_from_db()
    assert (instance.state, Entry.objects.count()) == (["a", "signal"], 1)

    GATE.open()
    start_runner(**options)
    assert instance.result(timeout=60) == ["a", "signal", "b", "late"]
    assert sorted(Entry.objects.values_list("label", flat=True)) == ["a", "b"]
    assert journal.lines() == ["a", "signal", "b", "b", "late"]
