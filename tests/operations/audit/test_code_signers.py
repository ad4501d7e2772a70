"""Who admitted sealed code is for the auditor's trust to say, not for the plan."""

import json

from handfast.contracts.admission import Signers, signer_id
from handfast.contracts.trust import qualifier_entry
from tests.simulation.plans import plan
from tests.support.exports import found
from tests.support.history import History, key


async def test_code_that_ran_under_a_signer_whom_the_auditor_does_not_trust_fails_the_replay(desk):
    log = History()
    run = log.request(plan("contained code", True, 3600, 0))
    log.permit("make")
    log.claim("make")
    assert (await desk.replay(log)).holds

    log.trust = log.trust.model_copy(update={"qualification": Signers(qualifier_entry(key("x"), development=True))})
    assert found(await desk.replay(log)) == [(5, run.id, "rule.admission")]

    name, file = signer_id(key("qualifier").public_key), desk.folder / "code-trust.json"
    for holder, holds in (("impostor", False), ("qualifier", True)):
        file.write_text(json.dumps({"keys": {name: key(holder).public_key}}))
        assert (await desk.replay(log, code_trust=file)).holds == holds
