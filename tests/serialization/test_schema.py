from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Generic, NotRequired, TypedDict, TypeVar

import pydantic
import pytest

from django_workflows.errors import InvalidParams, WorkflowUsageError
from django_workflows.serialization.schema import Schema

from .samples import Customer, Doubled, Order, Sealed, assert_same

T = TypeVar("T")
serials = itertools.count()


@dataclass
class Basket:
    orders: list[Order]
    serial: int = field(default_factory=lambda: next(serials))
    count: Annotated[int, pydantic.Field(gt=0), pydantic.AfterValidator(lambda n: n * 10)] = 1
    note: str = None


class Tree(TypedDict):
    size: int
    children: NotRequired[list[Tree]]


class Page(TypedDict, Generic[T], total=False):
    items: list[T]


@dataclass
class Forest:
    first: Tree
    second: Tree
    limit: float = float("inf")


def schema(annotation):
    return Schema(lambda: annotation, InvalidParams, "params")


def bad_paths(annotation, value):
    with pytest.raises(InvalidParams) as caught:
        schema(annotation).validate(value)
    return [issue["path"] for issue in caught.value.issues]


def test_without_a_type_anything_goes():
    untyped, value = schema(Any), Order("x", "y")
    assert not untyped.typed
    assert untyped.validate(value) is value
    assert untyped.json_schema() is None


def test_the_annotation_is_resolved_once_and_only_when_needed():
    calls = []
    lazy = Schema(lambda: calls.append(1) or int, InvalidParams, "params")
    assert calls == []
    assert (lazy.typed, lazy.validate("1"), lazy.validate(2), calls) == (True, 1, 2, [1])


def test_the_message_names_every_bad_field():
    with pytest.raises(InvalidParams, match=r"^Invalid params: id: .*; total: Field required\.$"):
        schema(Order).validate({"id": "x"})
    assert bad_paths(None, 1) == [""]
    assert len(bad_paths(list[int], ["x"] * 200)) == 200


def test_fields_inside_built_dataclasses_are_checked():
    basket = Basket([Order(1, Decimal(1)), Order("x", None), {"id": 1}], count=0)
    assert set(bad_paths(dict[str, Basket], {"a": basket})) == {
        "a.orders[1].id",
        "a.orders[1].total",
        "a.orders[2].total",
        "a.count",
    }


def test_a_built_dataclass_is_converted_on_a_copy():
    order = Order("1", "2.50")
    assert_same(vars(schema(Order).validate(order)), {"id": 1, "total": Decimal("2.50")})
    assert order.id == "1"


@pytest.mark.parametrize(
    ("annotation", "data"),
    [
        (Basket, {"orders": [], "count": 2}),
        (Doubled, {"amount": 1}),
        (Customer, {"fullName": "Ada"}),
        (Sealed, {"content": (1, [2])}),
    ],
)
def test_validating_twice_changes_nothing(annotation, data):
    once = schema(annotation).validate(data)
    assert schema(annotation).validate(once) == once


def test_typed_dicts_work_nested_recursive_and_generic():
    tree = {"size": "1", "children": [{"size": 2}]}
    forest = schema(Forest).validate({"first": tree, "second": tree})
    assert forest.second == {"size": 1, "children": [{"size": 2}]}
    assert bad_paths(Tree, {"size": 1, "children": [{}]}) == ["children[0].size"]
    assert schema(Page[int]).validate({}) == {}
    assert bad_paths(Page[int], {"items": ["x"]}) == ["items[0]"]


def test_numbers_must_be_finite():
    assert bad_paths(float, "nan") == [""]
    tree = {"size": 1}
    assert bad_paths(Forest, {"first": tree, "second": tree, "limit": "inf"}) == ["limit"]
    assert bad_paths(Forest, Forest(tree, tree, float("nan"))) == ["limit"]


def test_cyclic_and_very_deep_input_is_invalid():
    looped = {"size": 1}
    looped["children"] = [looped]
    assert bad_paths(Tree, looped)
    deep = {"size": 1}
    for _ in range(2000):
        deep = {"size": 1, "children": [deep]}
    assert bad_paths(Tree, deep)


def test_the_json_schema_is_strict_json():
    document = json.loads(json.dumps(schema(Forest).json_schema(), allow_nan=False))
    assert document["required"] == ["first", "second"]
    assert document["$defs"]["Tree"]["required"] == ["size"]


@dataclass
class Dangling:
    part: Missing  # noqa: F821


@pytest.mark.parametrize("annotation", [itertools.count, Dangling])
def test_a_type_that_cannot_be_checked_is_explained(annotation):
    with pytest.raises(WorkflowUsageError, match=f"{annotation.__name__}.* cannot be checked"):
        schema(annotation).validate({})
