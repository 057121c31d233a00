"""The stock mount, and two that keep tenants apart."""

from django.urls import include, path

from django_workflows.api.urls import build
from django_workflows.api.views import InstanceViewSet
from django_workflows.models import WorkflowInstance


class ByPrefix(InstanceViewSet):
    def get_queryset(self):
        return super().get_queryset().filter(instance_id__startswith=f"{self.request.user}:")


class ByOwner(InstanceViewSet):
    """A user's groups stand in for a project's table of owners."""

    def get_queryset(self):
        owned = self.request.user.groups.values("name")
        return WorkflowInstance.objects.filter(instance_id__in=owned).order_by("created_at")

    def perform_create(self, instances):
        for instance in instances:
            self.request.user.groups.create(name=instance.instance_id)


urlpatterns = [
    path("api/workflows/", include("django_workflows.api.urls")),
    path("by-prefix/<slug:team>/", include(build(ByPrefix))),
    path("by-owner/", include(build(ByOwner))),
]
