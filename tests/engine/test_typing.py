"""What a user's type checker sees."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from django_workflows import AsyncSteps, Steps
from tests.support.processes import ROOT

USER_CODE = """
import asyncio
from datetime import datetime
from typing import assert_type

from django_workflows import AsyncSteps, Steps, Trigger, Workflow, current_tx, workflow

def charge(cents: int) -> str:
    current_tx().mutate(charge, "many")  # arg-type
    return "receipt"

async def fetch(url: str) -> bytes:
    return b""

@workflow("plain")
def plain(event: Trigger[int], step: Steps) -> str:
    assert_type(event.payload, int)
    assert_type(step.atomic("a", lambda: 1.5), float)
    assert_type(step.now("n"), datetime)
    assert_type(step.map("m", lambda n: step.do("c", charge, n), [1]), list[str])
    step.do("c", charge, "many")  # arg-type
    step.do("c", charge)  # arg-type
    step.sleep("s", 5)  # arg-type
    return assert_type(step.do("c", charge, 1, timeout="5 s"), str)

@workflow("async")
async def asynchronous(event: Trigger[str], step: AsyncSteps) -> bytes:
    assert_type(await step.do("c", charge, 1), str)
    assert_type(await step.invoke("i", plain, 1), str)
    await asyncio.create_task(step.sleep("s", "1 s"))
    step.sleep("s", "1 s")  # unused-coroutine
    await step.do("f", fetch, 1)  # arg-type
    return assert_type(await step.do("f", fetch, event.payload), bytes)

assert_type(plain, Workflow[int, str])
assert_type(asynchronous, Workflow[str, bytes])
plain.start("one")  # arg-type
"""


@pytest.mark.sqlite
def test_mypy_sees_results_and_mistakes(tmp_path):
    (source := tmp_path / "user.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", source]
    options = ["--follow-imports=silent", "--cache-dir", ROOT / ".mypy_cache/user"]
    output = subprocess.run(command + options, cwd=ROOT, capture_output=True, text=True).stdout
    found = set(re.findall(r"user\.py:(\d+): error: .*\[([\w-]+)\]", output))
    lines = enumerate(USER_CODE.splitlines(), 1)
    assert found == {(str(n), line.split("# ")[1]) for n, line in lines if "# " in line}, output


@pytest.mark.parametrize("cls", [Steps, AsyncSteps])
def test_the_stub_has_every_step_call(cls):
    stub = Path(inspect.getfile(cls)).with_name("signatures.pyi").read_text()
    body = stub.split(f"class {cls.__name__}:")[1].split("\nclass ")[0]
    public = {name for name in dir(cls) if not name.startswith("_")}
    assert set(re.findall(r"def (\w+)\(", body)) == public
