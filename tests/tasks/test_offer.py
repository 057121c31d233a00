import pytest
from django.core.exceptions import ImproperlyConfigured

from django_workflows import tasks


def test_an_older_django_is_told_what_it_needs(monkeypatch):
    monkeypatch.setattr(tasks, "IS_OFFERED", False)
    with pytest.raises(ImproperlyConfigured, match=r"Django 6\.0 or later"):
        tasks.WorkflowBackend  # noqa: B018
