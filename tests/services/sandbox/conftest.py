import pytest


@pytest.fixture(autouse=True)
def _own_temporary_folder(temporary):
    pass
