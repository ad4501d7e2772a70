import pytest

from handfast.contracts.policy import Terms
from tests.support.exports import Desk
from tests.support.history import History


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture(scope="session")
def story():
    """An honest log with one run of each ending. `story.ids` names them. Tests must not add to it."""
    log = History()
    log.ids = {"verified": log.request().id}
    log.save("intake")
    log.checkpoint()
    log.save("posting")
    log.receipt()

    log.ids["declined"] = log.request(log.run.plan, Terms()).id
    log.ask("intake")
    log.answer("intake", approved=False)
    log.withhold("intake", "approval.declined")
    log.receipt()

    log.ids["settled"] = log.request(log.run.plan).id
    log.save("intake", "unanswered", "indeterminate")
    log.receipt()
    log.checkpoint()
    log.reconcile("intake", "saved")

    log.ids["in doubt"] = log.request(log.run.plan).id
    log.save("intake")
    log.save("posting", verdict="refuted")
    log.receipt()

    log.ids["open"] = log.request(log.run.plan).id
    log.permit("intake")
    log.revoke("posting")
    return log
