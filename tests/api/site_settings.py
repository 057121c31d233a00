"""For real servers, with the settings that are most apt to break a stream."""

import os

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, MIDDLEWARE

ALLOWED_HOSTS = ["127.0.0.1"]
DATABASES["default"]["ATOMIC_REQUESTS"] = True
MIDDLEWARE.insert(0, "django.middleware.gzip.GZipMiddleware")
if "TEST_POOL_SIZE" in os.environ:
    size = int(os.environ["TEST_POOL_SIZE"])
    DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": size, "timeout": 15}}
# On Django 6, the task backend would add its own workflows to the list.
TASKS = {}
