"""Tasks for `django.tasks`. The stored rows name them by path, so they must not move."""

from django.tasks import task

from . import callbacks


@task
def plain(owner, callback):
    return getattr(callbacks, callback)(owner, "run")


@task(queue_name="mail", priority=5, takes_context=True)
async def asynchronous(context, owner):
    return [await callbacks.ahang(owner, "run"), context.attempt]
