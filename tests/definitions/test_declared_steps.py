from dataclasses import dataclass, replace
from datetime import timedelta

import pytest
from django.core.checks import run_checks

from django_workflows import (
    Action,
    InvalidDuration,
    InvalidEventPayload,
    InvalidInput,
    InvalidName,
    InvalidParams,
    Limit,
    NonRetryableError,
    Retries,
    Sleep,
    WaitForSignal,
    WorkflowFailed,
    WorkflowUsageError,
    action,
    current_tx,
    declare_workflow,
    get_workflow,
)
from tests.support.probes import fresh, write, written
from tests.testapp.models import Entry

pytestmark = pytest.mark.usefixtures("empty_registry")


@dataclass
class Signup:
    email: str


@dataclass
class Progress:
    score: int = 0


def erase(label):
    Entry.objects.filter(label=label).delete()


def write_and_fail():
    write("half done")
    raise RuntimeError("The bank is closed.")


def reject(*args):
    raise NonRetryableError("Rejected.")


def noting(**changes):
    return lambda c, *_: {**c.state, **changes}


def declare(*steps, **options):
    return declare_workflow("declared", steps=steps, **options)


def test_onboarding_runs_from_start_to_end(harness):
    action("createAccount")(lambda email: {"id": write(email).upper()})
    action("sendWelcome")(lambda account: write(f"welcome {account}"))
    onboarding = declare(
        Action(
            "create",
            "createAccount",
            args=lambda c: [c.input["email"]],
            on_result=lambda c, result: {**c.state, "account": result["id"]},
        ),
        Sleep("pause", delay=lambda c: c.state["delay"]),
        WaitForSignal(
            "verify",
            "email.verified",
            timeout="24 h",
            on_signal=lambda c, payload: {**c.state, "by": payload, "id": c.instance_id},
        ),
        Action("welcome", "sendWelcome", args=lambda c: [c.state["account"]]),
        initial_state=lambda input: {"delay": input["delay"]},
    )
    instance = onboarding.start({"email": "a@b.c", "delay": "1 h"}, id="one")
    instance.send_event("email.verified", "link")

    harness.advance("59 min")
    assert fresh(instance).state == {"delay": "1 h", "account": "A@B.C"}
    harness.advance("1 min")

    final = {"delay": "1 h", "account": "A@B.C", "by": "link", "id": "one"}
    assert (fresh(instance).status, instance.state, instance.output) == ("complete", final, final)
    assert written() == ["a@b.c", "welcome A@B.C"]
    keys = ["do:create", "sleep:pause", "waitForEvent:verify", "do:welcome"]
    assert [step.key for step in instance.steps.all()] == keys
    assert instance.steps.first().result == {"id": "A@B.C"}
    assert instance.unreached_steps == []


def test_a_workflow_without_steps_gives_its_initial_state(harness):
    instance = declare().start()
    assert (instance.result(), instance.state) == ({}, {})


@pytest.mark.parametrize(
    ("rule", "status", "state", "labels"),
    [
        ({}, "errored", {}, []),
        ({"on_timeout": "fail"}, "errored", {}, []),
        ({"on_timeout": "continue"}, "complete", {}, ["after"]),
        ({"on_timeout": noting(late=True)}, "complete", {"late": True}, ["after"]),
    ],
)
@pytest.mark.parametrize("timeout", ["1 h", lambda c: timedelta(hours=1)])
def test_each_timeout_rule(harness, timeout, rule, status, state, labels):
    instance = declare(
        WaitForSignal("wait", "go", timeout=timeout, on_signal=noting(heard=True), **rule),
        Action("after", write, args=["after"]),
    ).start()
    harness.advance("59 min")
    assert fresh(instance).status == "waiting"
    harness.advance("1 min")

    assert (fresh(instance).status, instance.state, written()) == (status, state, labels)
    if status == "errored":
        assert instance.error["name"] == "WaitForEventTimeoutError"


def test_a_timed_out_wait_can_be_retried(harness):
    instance = declare(WaitForSignal("w", "go", timeout="1 h", on_signal=noting(ok=1))).start()
    harness.advance("2 h")
    instance.retry_failed_step()
    harness.advance("30 min")
    instance.send_event("go")
    assert instance.result() == {"ok": 1}


def test_a_failing_action_rolls_back_and_errors_the_instance(harness):
    instance = declare(
        Action("first", write, args=["first"], on_result=noting(first=True)),
        Action("second", write_and_fail, on_result=noting(second=True)),
        Action("third", write, args=["third"]),
    ).start()
    harness.run_until_idle()

    assert fresh(instance).error == {"name": "RuntimeError", "message": "The bank is closed."}
    assert (instance.status, instance.state, written()) == ("errored", {"first": True}, ["first"])


def test_an_action_that_is_not_atomic_keeps_its_writes(harness):
    declare(Action("call", write_and_fail, atomic=False)).start()
    harness.run_until_idle()
    assert written() == ["half done"]


@pytest.mark.parametrize("atomic", [True, False])
def test_a_failed_attempt_leaves_no_trace_in_the_state(harness, atomic):
    def flaky():
        tx = current_tx()
        tx.mutate(write_and_fail if tx.attempt < 3 else int)
        return tx.attempt

    def append(c, attempt):
        c.state.append(attempt)
        return c.state

    step = Action("flaky", flaky, on_result=append, atomic=atomic)
    instance = declare(step, initial_state=lambda input: [], retries=Retries(2, "1 s")).start()
    assert (instance.result(), written()) == ([3], [])


def test_an_async_action_runs_outside_a_transaction(harness):
    async def call(label):
        await Entry.objects.acreate(label=label)
        return current_tx().attempt

    step = Action("call", call, args=["x"], atomic=False, on_result=lambda c, result: result)
    assert (declare(step).start().result(), written()) == (1, ["x"])


def test_a_mocked_action_still_moves_the_state(harness):
    harness.mock_step("call", result=7)
    step = Action("call", write_and_fail, on_result=lambda c, result: {"got": result})
    assert declare(step).start().result() == {"got": 7}


@pytest.mark.parametrize(
    "last",
    [
        Action("last", write_and_fail),
        Action("last", write, args=["last"], on_result=reject),
        WaitForSignal("last", "never", timeout="1 h"),
        WaitForSignal("last", "never", timeout="1 h", on_timeout=reject),
        WaitForSignal("last", "go", on_signal=reject),
    ],
)
def test_a_failure_undoes_earlier_actions(harness, last):
    action("erase")(erase)
    instance = declare(
        Action("a", write, args=["a"], undo="erase", on_result=noting(a=1)),
        Action("b", write, args=["b"], undo=erase),
        last,
    ).start()
    instance.send_event("go")
    harness.advance("2 h")

    assert (fresh(instance).status, instance.state, written()) == ("errored", {"a": 1}, [])
    assert instance.error["name"] != "WorkflowUsageError"


@pytest.mark.parametrize(
    "step",
    [
        lambda give: Action("it", int, on_result=give, retries=Retries(3, "1 s")),
        lambda give: Action("it", int, on_result=give, atomic=False),
        lambda give: WaitForSignal("it", "go", on_signal=give),
        lambda give: WaitForSignal("it", "never", timeout="1 min", on_timeout=give),
    ],
)
@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (lambda c, *_: None, "of 'it' returned None"),
        (lambda c, *_: c.state["missing"], "missing"),
        (lambda c, *_: {"tags": {1}}, "sorted"),
    ],
)
def test_a_bug_in_a_transition_undoes_nothing_and_is_cured_by_a_deploy(
    harness, empty_registry, step, bug, message
):
    first = Action("first", write, args=["first"], undo=erase)
    instance = declare(first, step(bug)).start()
    instance.send_event("go")
    harness.advance("1 h")
    assert message in fresh(instance).error["message"]
    assert (instance.state, written()) == ({}, ["first"])

    empty_registry()
    declare(first, step(noting(cured=True)))
    instance.retry_failed_step()
    harness.run_until_idle()
    assert (fresh(instance).output, written()) == ({"cured": True}, ["first"])


def test_an_action_rolls_back_with_its_on_result(harness):
    instance = declare(Action("a", write, args=["a"], on_result=lambda c, result: None)).start()
    harness.run_until_idle()
    assert (fresh(instance).status, written()) == ("errored", [])


def test_newer_code_never_recomputes_a_stored_state(harness, empty_registry):
    def deploy(mark, on_timeout):
        def append(c, *_):
            return [*c.state, mark]

        return declare(
            Action("act", int, on_result=append),
            WaitForSignal("hear", "go", on_signal=append),
            WaitForSignal("miss", "never", timeout="1 s", on_timeout=on_timeout or append),
            WaitForSignal("last", "end", on_signal=append),
            initial_state=lambda input: [mark],
        )

    instance = deploy("old", None).start()
    instance.send_event("go")
    harness.advance("1 min")
    empty_registry()
    deploy("new", "fail")
    instance.send_event("end")
    assert instance.result() == ["old", "old", "old", "old", "new"]

    instance.restart()
    harness.run_until_idle()
    assert fresh(instance).state == ["new", "new"]


def test_version_1_finishes_on_version_1_while_version_2_starts(harness):
    wait = WaitForSignal("wait", "go")
    old = declare(wait, Action("mark", write, args=["v1"])).start()
    harness.run_until_idle()
    declare(Action("mark", write, args=["v2"]), wait, version=2)
    new = get_workflow("declared").start()
    harness.run_until_idle()
    old.send_event("go")
    harness.run_until_idle()

    assert (fresh(old).version, old.status) == (1, "complete")
    assert (fresh(new).version, new.status) == (2, "waiting")
    assert written() == ["v2", "v1"]
    old.restart()
    assert old.version == 2


def test_the_options_of_any_workflow_apply(harness):
    limited = declare(Sleep("nap", "1 h"), concurrency=Limit(1, while_waiting=True))
    instances = limited.start_batch([{}, {}])
    harness.advance("90 min")
    assert [fresh(each).is_finished for each in instances] == [True, False]


def test_input_state_and_signals_are_typed(harness):
    scoring = declare(
        WaitForSignal("score", "scored", on_signal=lambda c, n: replace(c.state, score=n)),
        Action("save", write, args=lambda c: [f"{c.input.email} {c.state.score}"]),
        input=Signup,
        state=Progress,
        signals={"scored": int},
        priority=3,
    )
    with pytest.raises(InvalidParams, match="email"):
        scoring.start({})
    instance = scoring.start({"email": "a@b.c"})
    with pytest.raises(InvalidEventPayload, match="scored"):
        instance.send_event("scored", "many")
    instance.send_event("scored", "4")

    assert (instance.result(), instance.priority, written()) == (Progress(4), 3, ["a@b.c 4"])


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([Action("a", int, on_result=lambda c, _: {"score": "x"})], {"state": Progress}, "score"),
        ([], {"initial_state": lambda input: None}, "initial_state returned None"),
        ([Action("a", write, args=lambda c: "abc")], {}, "must be a list, not str"),
        ([Sleep("a", lambda c: 5)], {}, "5"),
        ([Action("a", "unknown")], {}, "no action named 'unknown'"),
        ([Sleep("a", "1 s"), Sleep("a", "1 s")], {}, "Several steps have the id 'a'"),
    ],
)
def test_a_mistake_met_while_running_is_named(workflow_harness, steps, options, message):
    with pytest.raises(WorkflowFailed, match=message):
        declare(*steps, **options).start().result()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: Sleep("a>b", "1 s"), InvalidName, "'>'"),
        (lambda: Sleep("a", 5), InvalidDuration, "5"),
        (lambda: Sleep("a", lambda: "1 s"), InvalidInput, "lambda c:"),
        (lambda: Action("a", None), InvalidInput, "without calling it"),
        (lambda: Action("a", int, args={"a": 1}), WorkflowUsageError, "must be a list"),
        (lambda: Action("a", int, on_result=lambda r: r), InvalidInput, "lambda c, result:"),
        (lambda: WaitForSignal("a", "go", timeout="soon"), InvalidDuration, "soon"),
        (lambda: WaitForSignal("a", "go", on_timeout="skip"), InvalidInput, "'continue'"),
        (lambda: declare(initial_state={}), InvalidInput, "lambda input:"),
        (lambda: declare({"id": "a"}), InvalidInput, "not dict"),
        (lambda: action(write), WorkflowUsageError, "needs a name"),
    ],
)
def test_a_mistake_in_a_declaration_is_refused_at_once(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_the_system_check_finds_what_cannot_run():
    async def call(): ...

    action("createAccount")(write)
    action("createAccount")(erase)
    declare(
        Action("one", "createAcount"),
        Action("two", "createAccount", undo="gone"),
        Action("three", call),
        Action("four", call, atomic=False),
        Sleep("four", "1 s"),
    )
    found = sorted((each.id[-4:], each.msg) for each in run_checks(tags=["workflows"]))

    assert [id for id, _ in found] == ["E101", "E101", "E102", "E103", "E104"]
    assert "Did you mean 'createAccount'?" in found[0][1]
    assert "'four'" in found[2][1]
