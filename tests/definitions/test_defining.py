import functools
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

import django_workflows
from django_workflows import (
    AsyncSteps,
    InvalidInput,
    InvalidName,
    InvalidParams,
    Steps,
    Trigger,
    UnstorableValue,
    Workflow,
    WorkflowError,
    WorkflowNotFound,
    WorkflowUsageError,
    get_workflow,
    workflow,
)
from django_workflows.models import WorkflowInstance
from tests.support.probes import assert_errored

if TYPE_CHECKING:
    from fractions import Fraction


@dataclass
class Order:
    number: int
    total: Decimal
    token: UUID = field(default_factory=uuid4)


class Receipt(BaseModel):
    total: Decimal


@dataclass
class Defaults:
    size: int = 3


def echo(event, step):
    return event.payload


def test_a_name_finds_its_highest_version():
    second = workflow("versioned", version=2)(echo)
    first = workflow("versioned")(echo)
    assert isinstance(first, Workflow)
    assert get_workflow("versioned") == second
    assert get_workflow("versioned", 1) == first
    with pytest.raises(WorkflowNotFound, match="'absent'"):
        get_workflow("absent")


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("", {}, InvalidName),
        ("a/b", {}, InvalidName),
        (7, {}, InvalidName),
        (echo, {}, WorkflowUsageError),
        ("fine", {"version": 0}, InvalidInput),
        ("fine", {"version": "2"}, InvalidInput),
        ("fine", {"retries": 3}, InvalidInput),
    ],
)
def test_bad_options_are_refused(name, options, error):
    with pytest.raises(error):
        workflow(name, **options)(echo)


@pytest.mark.parametrize("function", [lambda event: 1, lambda event, step: (yield), 7])
def test_a_workflow_is_a_function_of_event_and_step(function):
    with pytest.raises(WorkflowUsageError, match=r"\(event, step\)"):
        workflow("misshapen")(function)


def test_every_public_error_is_a_workflow_error():
    public = [getattr(django_workflows, name) for name in django_workflows.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    assert len(errors) > 20
    assert [each for each in errors if not issubclass(each, WorkflowError)] == []


def test_each_flavour_gets_its_own_steps(workflow_harness):
    @workflow("plain")
    def plain(event, step):
        return isinstance(step, Steps), isinstance(step, AsyncSteps)

    @workflow("async")
    async def asynchronous(event, step):
        return isinstance(step, Steps), isinstance(step, AsyncSteps)

    assert plain.start().result() == (True, False)
    assert asynchronous.start().result() == (False, True)


def test_the_event_across_passages(define, workflow_harness):
    seen = []

    @define
    async def flow(event, step):
        seen.append((event.instance_id, event.created_at, event.timestamp, list(event.payload)))
        event.payload.append("changed")
        await step.sleep("nap", "1 h")

    instance = flow.start([1], id="one")
    instance.result()
    (id1, created1, at1, payload1), (id2, created2, at2, payload2) = seen
    assert id1 == id2 == "one"
    assert created1 == created2 == instance.created_at
    assert at2 - at1 == timedelta(hours=1)
    assert payload1 == payload2 == instance.params == [1]


@pytest.mark.parametrize("annotation", [Trigger[Order], "Trigger[Order]", Trigger["Order"]])
def test_params_are_validated_once_at_the_start(define, harness, annotation):
    tokens = set()

    @define
    async def flow(event: annotation, step):
        tokens.add(event.payload.token)
        await step.sleep("nap", "1 s")
        return event.payload

    instance = flow.start({"number": "7", "total": "9.90"})
    assert instance.result() == instance.params == Order(7, Decimal("9.90"), *tokens)


def test_invalid_params_name_every_field_and_store_nothing(define, db):
    @define
    async def flow(event: Trigger[Order], step): ...

    with pytest.raises(InvalidParams) as caught:
        flow.start({"number": "seven"})
    assert [issue["path"] for issue in caught.value.issues] == ["number", "total"]
    assert "number" in str(caught.value)
    assert "total" in str(caught.value)
    with pytest.raises(InvalidParams):
        flow.start(Order("seven", Decimal(1)))
    assert not WorkflowInstance.objects.exists()


def test_params_whose_fields_all_have_defaults_may_be_left_out(define, workflow_harness):
    @define
    async def flow(event: Trigger[Defaults], step):
        return event.payload.size

    assert flow.start().result() == 3


def test_constraints_in_annotations_hold(db):
    @workflow("constrained")
    def flow(event: Trigger[Annotated[int, Field(gt=0)]], step): ...

    with pytest.raises(InvalidParams, match="greater than 0"):
        flow.start(0)


def test_the_output_is_validated(define, workflow_harness):
    @define
    async def flow(event, step) -> "Receipt":
        return event.payload

    assert flow.start({"total": "1.50"}).result() == Receipt(total=Decimal("1.50"))
    bad = flow.start({"total": "much"})
    workflow_harness.run_until_idle()
    assert_errored(bad, "WorkflowOutputValidationError", "total")


def test_an_unstorable_output_errors_the_instance(run):
    @run
    async def instance(event, step):
        return {"tags": {1, 2}}

    assert_errored(instance, "UnstorableValue", "output", "sorted")


def test_only_the_event_and_return_annotations_are_read(workflow_harness):
    @workflow("partly-readable")
    def flow(event: "Trigger[int]", step: "Fraction") -> "None": ...

    instance = flow.start("5")
    assert (instance.params, instance.result()) == (5, None)


def test_an_unreadable_annotation_says_where_to_put_the_type(db):
    @workflow("unreadable")
    def flow(event: "Trigger[Fraction]", step): ...

    with pytest.raises(WorkflowUsageError, match=r"Fraction.*top level"):
        flow.start(1)


def test_a_local_class_in_an_annotation_is_refused_with_the_remedy(db):
    @dataclass
    class Local:
        number: int

    @workflow("local-object")
    def direct(event: Trigger[Local], step): ...

    @workflow("local-text")
    def as_text(event: "Trigger[Local]", step): ...

    with pytest.raises(UnstorableValue, match="top level"):
        direct.start({"number": 1})
    with pytest.raises(WorkflowUsageError, match=r"Local.*top level"):
        as_text.start({"number": 1})
    assert not WorkflowInstance.objects.exists()


def test_a_local_typed_dict_works_because_only_a_dict_is_stored(workflow_harness):
    class Local(TypedDict):
        number: int

    @workflow("local-dict")
    def flow(event: Trigger[Local], step) -> Local:
        return event.payload

    assert flow.start({"number": "1"}).result() == {"number": 1}


def test_annotations_are_read_through_a_decorator(workflow_harness):
    def traced(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @workflow("decorated")
    @traced
    def flow(event: "Trigger[Defaults]", step):
        """Says its size."""
        return event.payload.size

    assert flow.start({"size": "4"}).result() == 4
    assert flow.__doc__ == "Says its size."
