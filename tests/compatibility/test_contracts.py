import json
from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from io import StringIO
from typing import Annotated, Any, Literal

import pytest
from django.core.management import CommandError, call_command
from pydantic import BaseModel, Field, create_model

from django_workflows import (
    Action,
    Retries,
    Sleep,
    Trigger,
    WaitForSignal,
    declare_workflow,
    on_terminal,
    workflow,
)

pytestmark = pytest.mark.usefixtures("empty_registry")

A, B, C = Action("a", int), Sleep("b", "1 h"), WaitForSignal("c", "go", timeout="1 day")


def model(**fields):
    fields = {name: each if type(each) is tuple else (each, ...) for name, each in fields.items()}
    return create_model("Model", **fields)


class Tree(BaseModel):
    children: list["Tree"]


class LabelledTree(BaseModel):
    children: list["LabelledTree"]
    label: str = ""


@dataclass
class Order:
    total: Decimal


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "workflow-contracts"


@pytest.fixture
def deploy(empty_registry, folder):
    def deploy(*versions, name="flow"):
        empty_registry()
        for options in versions:
            declare_workflow(name, **{"steps": [A, B], **options})

    return deploy


def sync(*options):
    """Whether it passed, and all that it said."""
    out = StringIO()
    try:
        call_command("sync_workflow_contracts", *options, stdout=out)
    except CommandError as error:
        return False, out.getvalue() + str(error)
    return True, out.getvalue()


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def steps(*new):
    return {}, {"steps": new}


def typed(old, new, part="input"):
    return {part: old}, {part: new}


def field(old, new):
    return typed(model(x=old), model(x=new))


CHANGES = [
    ("additive", steps(A, B, C), "the step 'c' was appended"),
    ("additive", typed({}, {"go": int}, "signals"), "the signal 'go' was added"),
    ("additive", typed(model(), model(x=(int, 0))), "input.x was added"),
    ("additive", field(int, (int | None, None)), "input.x became optional"),
    ("additive", field(Literal["a"], Literal["a", "b"]), 'input.x also takes "b"'),
    ("additive", field(Literal["a", "b"], str), "no longer limited"),
    ("additive", field((int, 1), (int, 2)), "another default"),
    ("additive", field(Annotated[int, Field(le=1)], Annotated[int, Field(le=2)]), "maximum"),
    ("additive", typed(Tree, LabelledTree, "state"), "state.label was added"),
    ("requires_migration", steps(A, C, B), "the step 'c' was inserted before 'b'"),
    ("requires_migration", steps(C, A, B), "the step 'c' was inserted before 'a'"),
    ("breaking", steps(A), "the step 'b' was removed"),
    ("breaking", steps(B, A), "'b' now comes before 'a'"),
    (
        "breaking",
        steps(Action("a", str), B),
        'action of the step \'a\' changed from "int" to "str"',
    ),
    ("breaking", steps(A, Sleep("b", "2 h")), "the delay of the step 'b' changed"),
    ("breaking", steps(A, Action("b", int)), "the kind of the step 'b' changed"),
    ("breaking", typed({"go": int}, {}, "signals"), "the signal 'go' was removed"),
    ("breaking", typed({"go": int}, {"go": str}, "signals"), "from integer to string"),
    ("breaking", typed(model(x=int), model(), "state"), "state.x was removed"),
    ("breaking", field(int, str), "input.x changed from integer to string"),
    ("breaking", field((int, 0), int), "input.x is newly required"),
    ("breaking", typed(model(), model(x=int)), "input.x is newly required"),
    ("breaking", field(Literal["a", "b"], Literal["a"]), 'input.x no longer takes "b"'),
    ("breaking", field(str, Literal["a"]), 'takes only "a"'),
    ("breaking", field(int | None, int), "no longer takes null"),
    ("breaking", field(int, Annotated[int, Field(ge=1)]), "minimum"),
    ("breaking", field(list[model(y=int)] | None, list[model(y=str)] | None), "input.x[].y"),
    ("breaking", field(dict[str, int], dict[str, str]), "input.x.*"),
    ("breaking", field(tuple[int, int], tuple[int, str]), "input.x[1]"),
    ("breaking", typed(Any, int), "from any type to integer"),
]


@pytest.mark.parametrize(("kind", "change", "words"), CHANGES, ids=[each[2] for each in CHANGES])
def test_each_compatibility_class(deploy, folder, kind, change, words):
    old, new = change
    deploy(old)
    assert sync()[0]
    before = files(folder)

    deploy(new)
    passed, said = sync("--allow-breaking")
    assert (passed, files(folder)) == (False, before)
    assert all(each in said for each in ["without a new version", words, "version=2"])

    deploy(old, new | {"version": 2})
    passed, said = sync()
    assert f"flow v2: new, {kind} against v1" in said
    assert passed == (kind == "additive")
    if not passed:
        assert (files(folder), "--allow-breaking" in said) == (before, True)
        assert sync("--allow-breaking")[0]
    assert sorted(files(folder)) == ["flow.v1.contract.json", "flow.v2.contract.json"]
    assert sync("--check")[0]


@pytest.mark.parametrize(
    "change",
    [
        steps(Action("a", int, retries=Retries(3, "1 s"), timeout="5 s"), Sleep("b", "60 min")),
        typed(model(x=int, y=str), model(y=Annotated[str, Field(description="New")], x=int)),
        typed(Order, make_dataclass("Renamed", [("total", Decimal)])),
        field(Literal["a", "b"] | int, int | Literal["b", "a"]),
    ],
)
def test_what_changes_no_promise_needs_no_version(deploy, change):
    deploy(change[0])
    sync()
    deploy(change[1])
    assert sync("--check") == (True, "1 contract(s) match the code.\n")


def test_a_contract_holds_the_types_and_the_steps(deploy, folder):
    deploy({"steps": [A, B, C], "input": int, "state": str, "signals": {"go": bool}})
    on_terminal(lambda transition: None)
    sync()
    (text,) = files(folder).values()
    assert json.loads(text) == {
        "name": "flow",
        "version": 1,
        "input": {"type": "integer"},
        "state": {"type": "string"},
        "output": {"type": "string"},
        "signals": {"go": {"type": "boolean"}},
        "steps": [
            {"id": "a", "kind": "action", "action": "int", "atomic": True, "undo": None},
            {"id": "b", "kind": "sleep", "delay": "1 h"},
            {
                "id": "c",
                "kind": "wait_for_signal",
                "signal": "go",
                "timeout": "1 day",
                "on_timeout": "fail",
            },
        ],
    }


def test_a_function_has_a_contract_too(deploy, empty_registry):
    @workflow("flow")
    def first(event: Trigger[Order], step) -> int: ...

    sync()
    empty_registry()

    @workflow("flow", version=2)
    def second(event: Trigger[Order], step) -> str: ...

    assert "breaking: output changed from integer to string" in sync()[1]
    deploy({"version": 2, "input": Order, "state": int})
    assert "between a function and a list of steps" in sync()[1]


def test_check_never_writes_and_fails_on_a_missing_file(deploy, folder):
    deploy({})
    passed, said = sync("--check")
    assert (passed, folder.exists()) == (False, False)
    assert "flow.v1.contract.json" in said


def test_a_skipped_version_is_refused_and_nothing_else_is_written(deploy, folder):
    deploy({}, {"version": 3})
    declare_workflow("another", steps=[])
    passed, said = sync("--allow-breaking")
    assert (passed, folder.exists()) == (False, False)
    assert "flow v3: skips version 2" in said


def test_a_retired_version_is_still_the_measure_of_the_next(deploy, folder):
    deploy({"version": 4})
    assert sync()[0]
    deploy({"version": 5, "steps": [A]})
    assert "breaking against v4" in sync()[1]


def test_names_give_files_that_any_system_can_hold(deploy, tmp_path):
    deploy({}, name="café:a\\b*")
    assert sync("--dir", tmp_path / "deep" / "er")[0]
    assert list(files(tmp_path / "deep" / "er")) == ["café%3Aa%5Cb%2A.v1.contract.json"]
    declare_workflow("CAFÉ:a\\b*", steps=[])
    assert "only in case" in sync()[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_windows_checkout_passes_and_is_left_alone(deploy, folder, encoding):
    deploy({"steps": [Sleep("café", "1 s")]})
    sync()
    path = folder / "flow.v1.contract.json"
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    before = files(folder)
    assert (sync("--check")[0], sync()[0], files(folder)) == (True, True, before)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "line 1"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "line 1"),
        (lambda text: "[]", "dictionary"),
        (lambda text: text.replace('"steps"', '"stops"'), "steps: Field required"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "It holds flow v2"),
        (lambda text: text.replace('"input": null', '"input": {"$ref": "#/x"}'), "malformed"),
    ],
)
def test_a_damaged_file_is_named_and_kept(deploy, folder, damage, cause):
    deploy({})
    sync()
    path = folder / "flow.v1.contract.json"
    path.write_text(damaged := damage(path.read_text()))
    passed, said = sync()
    assert (passed, path.read_text()) == (False, damaged)
    assert cause in said
    assert "version control" in said


def test_a_folder_that_cannot_be_made_is_a_plain_error(deploy, folder):
    deploy({})
    folder.write_text("")
    passed, said = sync()
    assert not passed
    assert "workflow-contracts" in said
