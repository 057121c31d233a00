"""The suite's settings, on django-tenants' database backend."""

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
