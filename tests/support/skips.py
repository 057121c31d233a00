"""Pytest plugin: with FAIL_ON_SKIP set, a missing server or browser cannot pass unnoticed.

Only a skip whose reason holds "needs Django", as in "needs Django 6.0", is still allowed.
"""

import os

import pytest

VARIABLE = "FAIL_ON_SKIP"


def skips_are_fatal():
    return os.environ.get(VARIABLE, "") not in {"", "0"}


def _fail_if_skipped(report):
    if skips_are_fatal() and report.skipped and not hasattr(report, "wasxfail"):
        _path, _line, reason = report.longrepr
        if "needs django" not in reason.lower():
            report.outcome = "failed"
            report.longrepr = f"{reason} ({VARIABLE} is set)"
    return report


# Outermost, to see the outcome that pytest's own wrappers settle on.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
