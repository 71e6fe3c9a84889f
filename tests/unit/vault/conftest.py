import pytest

from tests.unit.builders.vault_api import FakeVault


@pytest.fixture
def fake(monkeypatch):
    """Waits that a test sits out in full are shortened."""
    for wait in ("READ_BACK_SECONDS", "HAND_OVER_SECONDS", "probe.ECHO_WITHIN"):
        monkeypatch.setattr(f"fleetmend.systems.vault.{wait}", 0.1)
    monkeypatch.setattr("fleetmend.systems.vault.login._tokens", {})
    with FakeVault() as made:
        yield made
