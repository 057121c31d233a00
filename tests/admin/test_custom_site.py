"""A tenant's own admin site, with no default one beside it."""

import pytest
from django.contrib.admin import AdminSite
from django.urls import path

from django_workflows.admin import WorkflowInstanceAdmin
from django_workflows.models import WorkflowInstance

from . import workflows
from .pages import BUTTONS, action_of, admin_log, bulk, listed, page_of

ROOT = "/acme/django_workflows/workflowinstance/"
CONFIRMED = {"post": "yes", "type": "order.approved"}
pytestmark = pytest.mark.urls(__name__)


class AcmeAdmin(WorkflowInstanceAdmin):
    def get_queryset(self, request):
        mine = super().get_queryset(request).filter(instance_id__startswith="acme")
        return mine.exclude(instance_id__endswith="child")

    def has_change_permission(self, request, obj=None):
        locked = obj is not None and obj.instance_id == "acme-locked"
        return not locked and super().has_change_permission(request, obj)


site = AdminSite(name="acme")
site.register(WorkflowInstance, AcmeAdmin)
urlpatterns = [path("acme/", site.urls)]


def test_pages_show_only_the_scope(operator, run):
    mine, theirs = run(workflows.parent, id="acme-1"), run(workflows.failing, id="other")

    assert listed(operator.get(ROOT)) == ["acme-1"]
    for address in (ROOT, f"{ROOT}overview/", page_of(mine, ROOT)):
        text = operator.get(address).text
        assert "admin-parent" in text
        assert not any(word in text for word in ("admin-failing", "Declined", "acme-1-child"))
    assert operator.get(page_of(theirs, ROOT)).url == ROOT
    assert operator.get(f"{ROOT}{theirs.pk}/values/params/0/").status_code == 404


def test_controls_reach_only_what_is_in_scope_and_allowed(operator, run):
    mine, locked, theirs = (run(workflows.approval, id=id) for id in ("acme", "acme-locked", "x"))
    for name in BUTTONS:
        assert operator.post(action_of(theirs, name, ROOT), CONFIRMED).status_code == 404
    assert operator.post(action_of(locked, "pause", ROOT)).status_code == 403

    operator.post(ROOT, bulk("pause", mine, locked, theirs, index=0))

    assert admin_log() == [(str(mine), "Paused.")]
    assert WorkflowInstance.objects.get(status="paused") == mine
    assert operator.post(action_of(mine, "resume", ROOT)).url == page_of(mine, ROOT)


def test_nothing_is_started_outside_the_scope(operator):
    for id in ("other", "acme-2"):
        operator.post(f"{ROOT}add/", {"workflow": "admin-quick", "id": id})
    assert WorkflowInstance.objects.get().instance_id == "acme-2"
