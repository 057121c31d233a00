"""The reference page's examples, run by curl against a real server and a real runner."""

import json
import os
import re
import subprocess
from unittest.mock import ANY
from urllib.parse import urlsplit

from django.urls import resolve

from django_workflows.api.urls import urlpatterns
from tests.support.docs import blocks
from tests.support.waiting import eventually

from .servers import LOGIN, serve

PAGE = "reference/http.md"


def examples():
    """Each command, and the answer that is shown for it."""
    for text in re.split(r"^\$ ", "".join(blocks(PAGE, "console")), flags=re.MULTILINE)[1:]:
        command, _, answer = text.partition("\n{")
        yield command, loosen(json.loads("{" + answer))


def loosen(value):
    if isinstance(value, dict):
        return {key: loosen(each) for key, each in value.items()}
    if isinstance(value, list):
        return [loosen(each) for each in value]
    return ANY if value == "…" else value


def test_every_route_has_an_example_that_answers_as_shown(
    start_python, start_runner, api, tmp_path
):
    (source,) = [block for block in blocks(PAGE, "python") if "@workflow" in block]
    (tmp_path / "documented.py").write_text(source)
    start_runner(modules=["documented"], env={"PYTHONPATH": str(tmp_path)})
    address = serve(start_python, "wsgi", "documented", PYTHONPATH=str(tmp_path))
    env = {"PATH": os.environ["PATH"], "API": address, "LOGIN": ":".join(LOGIN)}
    called = set()

    def run(command):
        shell = f"{command} -sS -w '\\n%{{method}} %{{url}}'"
        output = subprocess.check_output(shell, shell=True, env=env, text=True, timeout=60)
        answer, _, request = output.rpartition("\n")
        method, url = request.split()
        called.add(resolve(urlsplit(url).path).func.actions[method.lower()])
        print(request, answer)
        return json.loads(answer)

    for command, shown in examples():
        if "--json" in command or "POST" in command:
            assert run(command) == shown
        else:
            # A read may have to wait for the runner.
            eventually(lambda c=command, s=shown: run(c) == s, 60, message=f"{command} differs")

    assert called == {name for url in urlpatterns for name in url.callback.actions.values()}
