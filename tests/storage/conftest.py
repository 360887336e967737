import pytest


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    """So that a short draw can be stopped part of the way, more than once."""
    monkeypatch.setattr("nelsa.sampling.batches.batch_size", lambda *_: 200)
