"""The soak's checker can fail: without a safeguard, it names the guarantee that broke."""

import subprocess
import sys

import pytest

from tests.support.postgres import PostgresNotInstalled, find_binaries
from tests.support.processes import ROOT

pytestmark = pytest.mark.postgres


@pytest.fixture(autouse=True)
def _needs_postgres():
    try:
        find_binaries()
    except PostgresNotInstalled as error:
        pytest.skip(str(error))


def test_the_staged_races_break_nothing(tmp_path):
    status, report = soak(tmp_path)
    assert status == 0, report


def test_a_missing_fence_is_caught(tmp_path):
    status, report = soak(tmp_path, "--without=fence")
    assert "VIOLATED: completed steps never run again" in report
    assert status == 1


def test_a_missing_wake_counter_is_caught(tmp_path):
    status, report = soak(tmp_path, "--without=wake-counter", "--patience=2")
    assert "soak-unheard is still waiting" in report
    assert "VIOLATED: nothing is stuck" in report
    assert status == 1


def soak(logs, *options):
    # The races freeze a runner, which must not be taken for dead meanwhile.
    staged = ["--staged", "--timeout=60", f"--logs={logs}"]
    command = [sys.executable, "-m", "tests.soak", *staged, *options]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            report = process.communicate()[0].decode()
        finally:
            # Unlike a kill, this lets it stop its runners and its server.
            process.terminate()
    return process.returncode, report
