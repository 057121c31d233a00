from hypothesis import settings

pytest_plugins = [
    "django_workflows.testing.pytest_plugin",
    "tests.support.defining",
    "tests.support.fixtures",
    "tests.support.selection",
    "tests.support.skips",
]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
