"""Stock settings. A trial chooses the database and the apps through the environment."""

import json
import os
import secrets

import dj_database_url

DATABASES = {"default": dj_database_url.parse(os.environ["DATABASE_URL"])}
if "sqlite" in DATABASES["default"]["ENGINE"]:
    # What our system check recommends. Commits still wait for the disk.
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL",
        "transaction_mode": "IMMEDIATE",
    }

SECRET_KEY = secrets.token_hex()
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
WORKFLOWS = json.loads(os.environ.get("BENCH_WORKFLOWS", "{}"))

INSTALLED_APPS = ["benchmarks.project"]
if os.environ["BENCH_SYSTEM"] == "ours":
    INSTALLED_APPS += ["django_workflows"]

if "BENCH_FEATURE" in os.environ:
    ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
    ROOT_URLCONF = "benchmarks.project.urls"
    STATIC_URL = "static/"
    INSTALLED_APPS += [
        "django.contrib.admin",
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.messages",
        "django.contrib.sessions",
    ]
    MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ]
    TEMPLATES = [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                    "django.template.context_processors.request",
                ]
            },
        }
    ]
