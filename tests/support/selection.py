"""Pytest plugin: each run takes the tests that are meant for its database."""

import pytest
from django.db import connection


def pytest_report_header():
    return f"database: {connection.display_name}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    other = "postgres" if connection.vendor == "sqlite" else "sqlite"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]
