"""The job as Handfast states it: save a referral, then a charge under the referral's id."""

from tests.bench.compare.app import TABLES
from tests.bench.compare.clients.load import STEP_TIMEOUT_S
from tests.support.deployment import Deployment

REQUESTS_PER_RUN = 3 * len(TABLES)

_CAPABILITY = """\
schema_version: handfast.capability/v1
name: TABLE
system: TABLE
params: {owner: text, run: text}
scope: "{owner}"
timeout: TIMEOUT
settle: 1
reads:
  records: {kind: rest, key: id, path: /TABLE, params: {owner: "{owner}"}, records: items}
action: {kind: http, method: POST, path: /TABLE, json: {owner: "{owner}", run: "{run}"}}
effects:
  record:
    read: records
    change: created
    match: {run: "{run}"}
    expect: {owner: "{owner}"}
    facts: {record_id: id}
"""


def lay_out(folder, app, saves_at_once=None, reads_at_once=None, gated=False) -> Deployment:
    """A deployment on its default settings, with the parent `job`. Keys and a log that are there stay."""
    deployment = Deployment(folder)

    def access(at_once):
        return {"url": app} | ({"concurrency": at_once} if at_once else {})

    systems = {table: {"act": access(saves_at_once), "read": access(reads_at_once)} for table in TABLES}
    deployment.configure(systems=systems, approval="each_item" if gated else "not_gated")
    for table in TABLES:
        capability = _CAPABILITY.replace("TABLE", table).replace("TIMEOUT", str(STEP_TIMEOUT_S))
        deployment.write(f"{table}/capability.yaml", capability)
        deployment.admit(table)
    deployment.join("job", TABLES, handoffs=["referrals.record_id=charges.owner"])
    return deployment
