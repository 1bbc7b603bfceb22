import pytest
from support.cli import MOCK_MODEL

from prefer import PreferClassifier


@pytest.fixture
def classifier(server):
    return PreferClassifier("Which pet?", model=MOCK_MODEL, base_url=server.url, n_rounds=0, verbose=False)
