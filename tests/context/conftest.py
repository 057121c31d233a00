import pytest

from django_workflows.testing import Harness


@pytest.fixture(
    params=[
        pytest.param("harness", marks=pytest.mark.django_db),
        pytest.param("runner", marks=[pytest.mark.slow, pytest.mark.django_db(transaction=True)]),
    ]
)
def run_all(request, settings, journal):
    """Gives a function that runs all that is due, with the test's own `WORKFLOWS`."""
    if request.param == "harness":
        with Harness() as harness:
            yield harness.run_until_idle
        return
    start_runner = request.getfixturevalue("start_runner")

    def run():
        options = {"workflows_settings": settings.WORKFLOWS, "modules": [request.module.__name__]}
        assert start_runner("--burst", **options).wait(100) == 0

    yield run
