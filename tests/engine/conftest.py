import pytest


@pytest.fixture
def before_end(harness, monkeypatch):
    """Call `move()` once, between the end of a passage with this kind of ending and its commit."""
    finish = harness._host.finish

    def arrange(kind, move):
        def interfere(change):
            if isinstance(change.ending, kind):
                monkeypatch.setattr(harness._host, "finish", finish)
                move()
            finish(change)

        monkeypatch.setattr(harness._host, "finish", interfere)

    return arrange
