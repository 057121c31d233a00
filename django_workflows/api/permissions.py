"""Who may do what, unless the project says otherwise."""

from __future__ import annotations

from typing import Any

from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

_VERBS = {
    "create": ["add"],
    "batch": ["add"],
    "events": ["signal"],
    "signal": ["signal"],
    "restart_or_create": ["add", "change"],
}


class WorkflowPermissions(BasePermission):
    """Django's permissions on `WorkflowInstance`, the same that the admin asks for."""

    def has_permission(self, request: Request, view: Any) -> bool:
        verbs = ["view"] if request.method in SAFE_METHODS else _VERBS.get(view.action, ["change"])
        needed = [f"django_workflows.{verb}_workflowinstance" for verb in verbs]
        self.message = f"This needs the permission {' and '.join(needed)}."
        user = request.user
        return bool(user and user.is_authenticated and user.has_perms(needed))
