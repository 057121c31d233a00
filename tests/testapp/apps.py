from importlib import import_module

from django.apps import AppConfig
from django.conf import settings


class TestappConfig(AppConfig):
    name = "tests.testapp"

    def ready(self):
        for module in settings.TEST_WORKFLOW_MODULES:
            import_module(module)
