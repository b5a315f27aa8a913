import os

import pytest


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RACKWISE_")]:
        monkeypatch.delenv(name)
