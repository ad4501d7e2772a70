import pytest


@pytest.fixture
def clinic(clinic):
    """Its apps commit before they reply, so a check need not wait for a record to settle."""
    for step in ("intake", "posting"):
        clinic.edit(step, "settle: 1", "settle: 0")
    return clinic
