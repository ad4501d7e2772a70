import shutil

import pytest


@pytest.fixture(scope="session")
def openadapt(vectors):
    return vectors / "openadapt"


@pytest.fixture
def copy_of(openadapt, tmp_path):
    """A writable copy of one of OpenAdapt's fixtures."""

    def copy(name, to=None):
        target = shutil.copytree(openadapt / name, tmp_path / (to or name), copy_function=shutil.copyfile)
        for folder in [target, *target.rglob("*/")]:
            folder.chmod(0o755)
        return target

    return copy


@pytest.fixture
def clinic(clinic):
    """These apps save at once, so a refuted save need not be waited for."""
    for step in ("intake", "posting"):
        clinic.edit(step, "settle: 1", "settle: 0")
    return clinic
