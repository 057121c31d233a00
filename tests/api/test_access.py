"""Who may call what, and what they get to see."""

from base64 import b64encode

import pytest
from django.contrib.auth.models import Group
from rest_framework.authentication import BasicAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.throttling import BaseThrottle

from django_workflows.api.urls import urlpatterns
from django_workflows.api.views import InstanceViewSet
from django_workflows.models import WorkflowInstance

from . import workflows
from .conftest import Client, make_user, ok, refusal
from .routes import ID, ONE, RESTART, ROUTES, W, stored

pytestmark = [pytest.mark.urls("tests.api.urls"), pytest.mark.usefixtures("errored")]
every_route = pytest.mark.parametrize("name", ROUTES)

ALL = {"view", "add", "change", "signal"}
USERS = {
    "plain": set(),
    **{f"{verb}-only": {verb} for verb in sorted(ALL)},
    "add and change": {"add", "change"},
    "full": ALL,
}
DENIED = (403, "PERMISSION_DENIED")


class OwnInstancesOnly(BasePermission):
    def has_object_permission(self, request, view, obj):
        return obj.instance_id.startswith(f"{request.user}:")


class WriteOnlyObjects(BasePermission):
    def has_object_permission(self, request, view, obj):
        return request.method == "POST"


class NoCalls(BaseThrottle):
    def allow_request(self, request, view):
        return False

    def wait(self):
        return 7


def tenant(name, mount="/by-prefix/team/"):
    return Client(make_user(name, *ALL), mount)


def test_the_table_has_every_route():
    assert {name for url in urlpatterns for name in url.callback.actions.values()} == set(ROUTES)


@every_route
def test_each_user_gets_what_their_permissions_allow(name):
    route = ROUTES[name]
    route.prepare()
    before = stored()
    assert refusal(route.call(Client())) == (403, "NOT_AUTHENTICATED")
    for user, verbs in USERS.items():
        if not route.needs <= verbs:
            assert refusal(route.call(Client(make_user(user, *verbs)))) == DENIED, user
    assert stored() == before

    assert route.call(Client(make_user("just enough", *route.needs))).status_code == 200


@every_route
@pytest.mark.parametrize("mount", ["/api/workflows/", "/by-prefix/team/"])
def test_a_full_user_may_call_everything(name, mount):
    ROUTES[name].prepare()
    assert ROUTES[name].call(tenant("ann", mount)).status_code == 200


@every_route
def test_a_second_tenant_reaches_nothing_of_the_first(name):
    route = ROUTES[name]
    route.prepare()
    before = stored()

    response = route.call(tenant("bob"))

    if name in ("workflows", "list"):
        assert ID not in str(ok(response))
    elif name in ("create", "batch", "restart_or_create"):
        assert response.status_code == 409
        assert response.json() == {
            "message": "The id 'ann:1' is taken. Choose another.",
            "code": "INSTANCE_ID_TAKEN",
        }
    else:
        assert refusal(response) == (404, "INSTANCE_NOT_FOUND")
    assert stored() == before


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (W, {"id": "ann:2"}),
        (f"{W}/batch", {"instances": [{"id": "bob:1"}, {"id": "ann:2"}]}),
        (f"{W}/ann:2/restart-or-create", RESTART),
    ],
)
def test_a_tenant_cannot_plant_an_instance_in_anothers_scope(path, body):
    assert refusal(tenant("bob").post(path, body)) == DENIED
    assert WorkflowInstance.objects.count() == 1


def test_a_subclass_records_owners_as_it_creates():
    bob, eve = tenant("bob", "/by-owner/"), tenant("eve", "/by-owner/")
    made_up = ok(bob.post(W))["id"]
    ok(bob.post(f"{W}/batch", {"instances": [{"id": "b"}, {"id": made_up}]}))
    ok(bob.post(f"{W}/c/restart-or-create", RESTART))
    ok(bob.post(W, {"id": "c"}))

    assert [each["id"] for each in ok(bob.get(W))["instances"]] == ["c", "b", made_up]
    assert ok(eve.get(W))["instances"] == []
    taken = eve.post(f"{W}/batch", {"instances": [{"id": "new"}, {"id": "b"}]})
    assert refusal(taken) == (409, "INSTANCE_ID_TAKEN")
    assert not Group.objects.filter(name="new").exists()


@pytest.mark.parametrize("may_view", [False, True])
def test_outcomes_are_only_for_those_who_may_view(may_view):
    workflows.echo.start("secret", id=ID).result()
    client = Client(make_user("writer", "add", "change", *["view"] * may_view))

    for base, key in ((W, "error"), ("api:echo/instances", "output")):
        created = ok(client.post(base, {"id": ID}))
        unchanged = ok(client.post(f"{base}/{ID}/restart-or-create", RESTART))
        for answer in (created, unchanged):
            assert answer["details"].keys() == {"status", "runGeneration", *[key] * may_view}


@pytest.mark.parametrize("name", sorted(ROUTES.keys() - {"workflows", "list", "batch"}))
def test_object_permissions_are_checked(name, settings):
    settings.WORKFLOWS = {"API_PERMISSION_CLASSES": [f"{__name__}.OwnInstancesOnly"]}
    route = ROUTES[name]
    route.prepare()
    before = stored()

    assert refusal(route.call(Client(make_user("bob", *ALL)))) == DENIED
    assert stored() == before
    assert route.call(Client(make_user("ann"))).status_code == 200


@pytest.mark.parametrize(
    ("permission", "is_shown"),
    [("rest_framework.permissions.AllowAny", True), (f"{__name__}.WriteOnlyObjects", False)],
)
def test_the_projects_permissions_also_decide_who_sees_outcomes(settings, permission, is_shown):
    settings.WORKFLOWS = {"API_PERMISSION_CLASSES": [permission]}
    assert ("error" in ok(Client().post(W, {"id": ID}))["details"]) == is_shown


def test_the_projects_authentication_applies(monkeypatch):
    monkeypatch.setattr(InstanceViewSet, "authentication_classes", [BasicAuthentication])
    make_user("ann", "view")

    def get(password):
        credentials = b64encode(f"ann:{password}".encode()).decode()
        return Client().get(ONE, headers={"Authorization": f"Basic {credentials}"})

    assert ok(get("secret"))["id"] == ID
    assert refusal(get("wrong")) == (401, "NOT_AUTHENTICATED")
    assert Client().get(ONE)["WWW-Authenticate"].startswith("Basic")


def test_a_session_needs_its_csrf_token():
    client = Client()
    client.handler.enforce_csrf_checks = True
    client.force_login(make_user("ann", *ALL))
    client.cookies["csrftoken"] = token = "a" * 32

    assert refusal(client.post(W, {"id": "new"})) == DENIED
    assert ok(client.post(W, {"id": "new"}, headers={"X-CSRFToken": token}))["id"] == "new"


def test_the_projects_throttles_apply(api, monkeypatch):
    monkeypatch.setattr(InstanceViewSet, "throttle_classes", [NoCalls])
    response = api.get(ONE)
    assert refusal(response) == (429, "THROTTLED")
    assert response["Retry-After"] == "7"
