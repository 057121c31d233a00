"""A site with workflows on a database of their own, and reads on a replica that never catches up.

Run as a script, it makes two requests and waits for the instance of the one that succeeds.
"""

import django
from django.db import connections
from django.http import HttpResponse
from django.test import Client
from django.urls import path


class Router:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "workflows" if model._meta.app_label == "django_workflows" else "default"


def order(request, id):
    from .test_setups import routed

    instance = routed.start(id=id)
    instance.send_event("word", "hello")
    instance.pause()
    instance.resume()
    if id == "failing":
        raise RuntimeError("The request fails after it has started the workflow.")
    return HttpResponse(routed.get(id).status)


urlpatterns = [path("<id>", order)]

if __name__ == "__main__":
    django.setup()
    from .test_setups import routed

    client = Client(raise_request_exception=False)
    assert client.post("/failing").status_code == 500
    assert client.post("/good").content == b"active"
    instance = routed.get("good")
    assert instance.result(60) == ["hello", None]
    assert instance.steps.count() == 3
    assert instance.events.get().consumed_by == "waitForEvent:word"
    assert connections["replica"].connection is None
