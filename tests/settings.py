"""Settings for the suite, and for the runner processes that it starts."""

import atexit
import json
import os
import shutil
import tempfile

import dj_database_url


def _temporary_sqlite_url():
    directory = tempfile.mkdtemp(prefix="django-workflows-sqlite-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return f"sqlite:///{directory}/db.sqlite3"


_database = dj_database_url.parse(os.environ.get("DATABASE_URL") or _temporary_sqlite_url())
if _database["ENGINE"] == "django.db.backends.sqlite3":
    _database["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    }
    # Django's default is in memory, where a runner process could not see it.
    _database["TEST"] = {"NAME": f"{_database['NAME']}-test"}
DATABASES = {"default": _database}

# How `start_runner` configures its child.
WORKFLOWS = json.loads(os.environ.get("TEST_WORKFLOWS_SETTINGS", "{}"))
TEST_WORKFLOW_MODULES = os.environ.get("TEST_WORKFLOW_MODULES", "").split()

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_workflows",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "tests.urls"
SECRET_KEY = "for tests only"
STATIC_URL = "/static/"
TASKS = {
    "default": {"BACKEND": "django_workflows.tasks.WorkflowBackend", "QUEUES": ["default", "mail"]}
}
TIME_ZONE = "UTC"
