import pytest

from tests.support.flavours import flavoured


@pytest.fixture
def define(flavour, empty_registry):
    """A decorator that makes a workflow, of the flavour under test, from an `async def`."""
    return lambda body: flavoured(flavour, f"{body.__name__}-{flavour}", body)


@pytest.fixture
def run(define, harness):
    """A decorator that also starts the workflow and runs it until idle. Gives the instance."""

    def run(body):
        instance = define(body).start()
        harness.run_until_idle()
        return instance

    return run


@pytest.fixture
def before_end(harness, monkeypatch):
    """Call `move()` once, between the end of a passage that sets `column` and its commit."""
    finish = harness._host.finish

    def arrange(column, move):
        def interfere(change):
            if column in change.update:
                monkeypatch.setattr(harness._host, "finish", finish)
                move()
            finish(change)

        monkeypatch.setattr(harness._host, "finish", interfere)

    return arrange
