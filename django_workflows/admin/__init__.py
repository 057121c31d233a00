"""The operator's console, registered on Django's default admin site."""

from django.contrib import admin

from ..models import WorkflowInstance, WorkflowSchedule
from .instances import WorkflowInstanceAdmin
from .schedules import WorkflowScheduleAdmin

__all__ = ["WorkflowInstanceAdmin", "WorkflowScheduleAdmin"]

admin.site.register(WorkflowInstance, WorkflowInstanceAdmin)
admin.site.register(WorkflowSchedule, WorkflowScheduleAdmin)
