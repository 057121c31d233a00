"""Pytest plugin: each run takes the tests for its database, and slow ones are marked."""

import pytest
from django.db import connection

# Runners need real commits, whether they are processes or threads.
_SLOW_FIXTURES = {"transactional_db", "postgres_cluster", "live_server"}
# Whole-system tests, type checks, fuzzing, and the hundreds of requests to the web front ends.
_SLOW_PATHS = (
    "tests/admin/",
    "tests/api/",
    "tests/engine/test_clock.py::test_polling_with_a_timeout_of_zero",
    "tests/engine/test_ordinary_python.py::test_a_long_loop",
    "tests/engine/test_replay_property.py",
    "tests/engine/test_retries.py::test_a_slow_attempt",
    "tests/engine/test_typing.py",
    "tests/faults/",
    "tests/serialization/test_codec.py::test_every_storable_value",
    "tests/serialization/test_fuzz.py",
    "tests/soak/",
    "tests/test_example_project.py",
    "tests/upgrades/",
)


def pytest_report_header():
    return f"database: {connection.display_name}"


def pytest_itemcollected(item):
    if _SLOW_FIXTURES.intersection(item.fixturenames) or item.nodeid.startswith(_SLOW_PATHS):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    other = "postgres" if connection.vendor == "sqlite" else "sqlite"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]
