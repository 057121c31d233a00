import pytest
from django.contrib.auth.models import Permission, User


@pytest.fixture
def run(workflow_harness):
    """Start an instance, and give it once it has gone as far as it can."""

    def run(workflow, params=None, **options):
        instance = workflow.start(params, **options)
        workflow_harness.run_until_idle()
        instance.reload()
        return instance

    return run


@pytest.fixture
def staff(db, client):
    """Log `client` in with these permissions: "view" on instances, or a whole codename."""

    def log_in(*permissions):
        codenames = [each if "_" in each else f"{each}_workflowinstance" for each in permissions]
        user = User.objects.create_user(f"staff-{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.get(codename=each) for each in codenames)
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def operator(staff):
    return staff("view", "add", "change", "delete", "signal")
