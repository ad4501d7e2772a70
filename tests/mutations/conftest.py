import pytest

from tests.support.mutations import Verdicts


@pytest.fixture
def verdicts():
    return Verdicts()
