import pytest
from django.contrib.auth.models import Permission, User
from rest_framework.test import APIClient

from django_workflows.registry import registry

from . import workflows
from .routes import ID


class Client(APIClient):
    """Sends JSON, to paths below the API's mount."""

    def __init__(self, user=None, mount="/api/workflows/"):
        super().__init__()
        self.default_format = "json"
        self.mount = mount
        if user is not None:
            self.force_authenticate(user)

    def generic(self, method, path, *args, **kwargs):
        return super().generic(method, self.mount + path, *args, **kwargs)

    def post_raw(self, path, body, content_type="application/json", **kwargs):
        return self.generic("POST", path, body, content_type, **kwargs)


def make_user(name, *verbs):
    user = User.objects.create_user(name, password="secret")
    codenames = [f"{verb}_workflowinstance" for verb in verbs]
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
    return user


def ok(response):
    assert response.status_code == 200, response.content
    return response.json()


def refusal(response):
    """The status and code of an error, once it has proved to have the error shape."""
    body = response.json()
    assert body.keys() - {"issues"} == {"message", "code"}, body
    assert isinstance(body["message"], str)
    assert body["message"]
    assert all(issue.keys() == {"path", "message"} for issue in body.get("issues", []))
    return response.status_code, body["code"]


@pytest.fixture(autouse=True)
def only_our_workflows(monkeypatch):
    """The catalogue and the schema would otherwise depend on which tests were collected."""
    ours = {
        name: versions
        for name, versions in registry.versions.items()
        if registry.get(name).function.__module__ == workflows.__name__
    }
    monkeypatch.setattr(registry, "versions", ours)
    monkeypatch.setattr(registry, "hooks", {kind: {} for kind in registry.hooks})


@pytest.fixture
def api(db):
    return Client(User.objects.create_superuser("root", password="secret"))


@pytest.fixture
def errored(workflow_harness):
    instance = workflows.fail.start(id=ID)
    workflow_harness.run_until_idle()
    return instance
