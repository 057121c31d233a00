"""Install into empty environments, and follow the tutorial. `make test-install` runs these."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.docs import FENCED, read
from tests.support.processes import ROOT

pytestmark = pytest.mark.timeout(900)

SEE_IT_IN_THE_ADMIN = """
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.test import Client
from signup.workflows import sign_up
import re

client = Client(headers={"host": "localhost"})
client.force_login(User.objects.create_superuser("staff"))
url = "/admin/django_workflows/workflowinstance/"
assert "first" in client.get(url).text
page = client.get(f"{url}{sign_up.get('first').pk}/change/", follow=True).text
assert "confirm account" in page
files = re.findall(r'"/static/(django_workflows/[^"]+)"', page)
assert files and all(finders.find(name) for name in files), files
"""


class Project:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.folder = folder / "site"
        self.folder.mkdir()
        inherited = {"DJANGO_SETTINGS_MODULE", "PYTHONPATH"}
        self.env = {name: value for name, value in os.environ.items() if name not in inherited}
        self.env["PATH"] = f"{folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"

    def run(self, script, input=None):
        result = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=self.env,
            input=input,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert result.returncode == 0, result.stdout
        return result.stdout

    def follow_tutorial(self, requirement):
        output = ""
        for language, text in FENCED.findall(read("tutorial.md")):
            if language == "sh":
                output = self.run(text.replace("path/to/checkout", f"'{requirement}'"))
                assert "WARNINGS:" not in output
            elif language == "text":
                assert text.strip() in output
            elif language == "python":
                name, at_the_end = re.match(r"# ([\w/.]+)(, at the end)?", text).groups()
                with (self.folder / name).open("a" if at_the_end else "w") as file:
                    file.write(text)
        self.run('python manage.py shell -c "$(cat)"', SEE_IT_IN_THE_ADMIN)
        self.run("python manage.py makemigrations --check --dry-run")

    def can_import(self, module):
        script = f"import importlib.util as u; print(u.find_spec('{module}') is not None)"
        return self.run(f'python -c "{script}"').strip() == "True"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(command, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    listing = ["git", "ls-files", "django_workflows"]
    tracked = subprocess.run(listing, cwd=ROOT, check=True, capture_output=True, text=True)
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    assert set(tracked.stdout.split()) <= packed
    assert {Path(name).suffix for name in packed} >= {".html", ".css", ".js", ".typed"}


@pytest.mark.parametrize(
    ("extra", "module"),
    [("postgres", "psycopg"), ("openapi", "drf_spectacular"), ("otel", "opentelemetry")],
)
def test_the_tutorial_from_the_wheel_with_an_extra(tmp_path, wheel, extra, module):
    project = Project(tmp_path)
    project.follow_tutorial(f"{wheel}[{extra}]")
    assert project.can_import(module)


def test_the_tutorial_from_a_git_url_with_no_extra(tmp_path):
    project = Project(tmp_path)
    project.follow_tutorial(f"git+{ROOT.as_uri()}")
    assert not any(map(project.can_import, ["psycopg", "drf_spectacular", "opentelemetry"]))
    mount = 'urlpatterns += [path("api/", include("django_workflows.api.urls"))]'
    project.run("cat >> mysite/urls.py", f"from django.urls import include\n{mount}\n")
    project.run("python manage.py check")
