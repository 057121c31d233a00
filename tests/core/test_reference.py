"""The reference pages name every setting, check and error."""

import re

import django_workflows
from django_workflows.conf import Settings
from tests.support.processes import ROOT


def missing_from(page, names):
    assert names
    text = (ROOT / "docs/reference" / page).read_text()
    return [name for name in names if not re.search(rf"`{name}\b", text)]


def test_settings():
    assert missing_from("settings.md", Settings.model_fields) == []


def test_checks():
    source = "".join(path.read_text() for path in ROOT.glob("django_workflows/checks/**/*.py"))
    assert missing_from("checks.md", re.findall(r'([EW]\d{3})"', source)) == []


def test_errors():
    public = {name: getattr(django_workflows, name) for name in django_workflows.__all__}
    classes = {name: each for name, each in public.items() if isinstance(each, type)}
    errors = [name for name, each in classes.items() if issubclass(each, BaseException)]
    assert missing_from("errors.md", errors) == []
