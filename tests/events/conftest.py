import pytest

from tests.support.history import History


@pytest.fixture
def log():
    return History()
