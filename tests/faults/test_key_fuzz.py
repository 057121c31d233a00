"""Step keys: any text can be taken apart, and different steps never share one."""

import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_workflows.engine.keys import NEST, ancestors, parse_key
from django_workflows.engine.scope import Scope
from django_workflows.errors import InvalidName

texts = st.text(st.sampled_from(">:#1a \0\ud800") | st.characters(exclude_categories=()))
names = st.sampled_from(["a", "a:", ":a", "a1", "1", "do:a", "undo:a"]) | texts
kinds = st.sampled_from(["do", "sleep", "waitForEvent", "all"])


@given(texts)
def test_any_text_parses(text):
    parts, around = parse_key(text), ancestors(text)
    assert parts.parent == next(iter(around), None)
    assert len(around) <= parts.depth == text.count(NEST)
    assert all(text.startswith(each + NEST) for each in around)
    assert NEST not in parts.kind + parts.name


@given(st.lists(st.tuples(st.integers(min_value=0), kinds, names), max_size=30))
def test_each_call_gets_a_storable_key_of_its_own_that_parses_back(calls):
    scopes, keys = [Scope(None)], set()
    for place, kind, name in calls:
        scope = scopes[place % len(scopes)]
        with suppress(InvalidName):
            key = scope.next_key(kind, name)
            assert key not in keys
            assert b"\0" not in key.encode()
            assert parse_key(key) == (
                scope.prefix[:-1] or None,
                scope.prefix.count(NEST),
                kind,
                name,
            )
            keys.add(key)
            scopes.append(Scope(None, scope, key + NEST))


@given(st.none() | st.integers() | st.binary() | st.lists(texts) | st.just("x" * 256))
def test_a_name_that_is_not_short_text_is_refused(name):
    with pytest.raises(InvalidName):
        Scope(None).next_key("do", name)


@pytest.mark.parametrize("piece", [">", ":", "#", "do:a#1>"])
def test_parsing_takes_memory_in_proportion_to_the_key(piece):
    key = piece * 1_000_000
    tracemalloc.start()
    try:
        parse_key(key)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(key)
