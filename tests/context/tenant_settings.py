"""The suite's settings, on django-tenants' database backend."""

import os

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
TENANT_LIMIT_SET_CALLS = bool(os.environ.get("TEST_LIMIT_SET_CALLS"))
