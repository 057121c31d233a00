"""Addresses in the admin, and what its responses hold."""

import re

from django.contrib.admin.models import LogEntry
from django.contrib.messages import get_messages

LIST = "/admin/django_workflows/workflowinstance/"
OVERVIEW = f"{LIST}overview/"
SCHEDULES = "/admin/django_workflows/workflowschedule/"
BUTTONS = [
    "send_event",
    "retry_failed_step",
    "pause",
    "resume",
    "cancel",
    "terminate",
    "restart",
    "delete",
]


def page_of(instance, root=LIST):
    return f"{root}{instance.pk}/change/"


def action_of(instance, name, root=LIST):
    return f"{root}{instance.pk}/actions/{name}/"


def bulk(name, *instances, **extra):
    return {"action": f"{name}_selected", "_selected_action": [i.pk for i in instances], **extra}


def buttons_in(response):
    return set(re.findall(r"/actions/(\w+)/", response.text))


def messages_of(response):
    return [str(message) for message in get_messages(response.wsgi_request)]


def listed(response):
    return [instance.instance_id for instance in response.context["cl"].result_list]


def admin_log():
    return list(LogEntry.objects.order_by("pk").values_list("object_repr", "change_message"))
