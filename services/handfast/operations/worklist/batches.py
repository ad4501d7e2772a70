"""A batch: a worklist as the log knows it."""

from handfast.contracts.encoding import digest_of
from handfast.contracts.keys import derive
from handfast.contracts.process.plan import Plan
from handfast.operations.session import Client
from handfast.operations.worklist.rows import Table


def batch_id(client: Client, plan: Plan, table: Table) -> str:
    """The same for the same rows in the same places, whatever the file is called."""
    rows = [[row.number, row.key, row.content.digest] for row in table.rows]
    bad = [[row.number, *row.cells] for row in table.bad_rows]
    return derive(client.keys.run_keys_secret, "batch", plan.work_digest, digest_of([rows, bad])).hex()[:32]
