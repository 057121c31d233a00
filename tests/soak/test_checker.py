"""The soak's checker can fail: without a safeguard, it names the guarantee that broke."""

import subprocess
import sys

import pytest

from tests.support.postgres import PostgresNotInstalled, find_binaries
from tests.support.processes import ROOT

pytestmark = [pytest.mark.postgres, pytest.mark.timeout(400)]


@pytest.mark.parametrize(
    ("options", "broken"),
    [
        (
            "--without=fence --instances=1500 --faults=3 --kinds=freeze --timeout=1",
            "outcomes are stored before use and never change",
        ),
        ("--without=wake-counter --instances=1000 --faults=1 --kinds=stutter", "nothing is stuck"),
    ],
    ids=["fence", "wake-counter"],
)
def test_soak_fails_without_a_safeguard(options, broken, tmp_path):
    try:
        find_binaries()
    except PostgresNotInstalled as error:
        pytest.skip(str(error))
    # Whether a fault strikes where the safeguard matters depends on timing.
    for seed in range(1, 9):
        status, report = soak(f"--seed={seed}", f"--logs={tmp_path}", *options.split())
        if f"VIOLATED: {broken}" in report:
            break
    assert f"VIOLATED: {broken}" in report
    assert status == 1


def soak(*options):
    command = [sys.executable, "-m", "tests.soak", "--patience=3", *options]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            report = process.communicate()[0].decode()
        finally:
            # Unlike a kill, this lets it stop its runners and its server.
            process.terminate()
    return process.returncode, report
