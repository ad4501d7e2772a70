"""A `--key`: which run it names, and whether the work that it is given with is that run's."""

from handfast.contracts.keys import derive
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.run.state import Run, continuation_id
from handfast.operations.runs.inputs import Fingerprint
from handfast.operations.session import Client
from handfast.services.runtime.node import Node

MAX_KEY_CHARACTERS = 256


def check_key(key: str) -> None:
    if not (0 < len(key) <= MAX_KEY_CHARACTERS and key.isprintable()):
        cause = f"A key must be 1 to {MAX_KEY_CHARACTERS} printable characters."
        raise Refusal("run.bad_key", cause, "Use something that names this piece of work, such as its number.")


def keyed_id(client: Client, plan: Plan, key: str, correction: int = 0) -> str:
    """A worklist's row that is corrected, having saved nothing, gets a further run under the same key."""
    check_key(key)
    labels = (key, str(correction)) if correction else (key,)
    return derive(client.keys.run_keys_secret, "run", plan.work_digest, *labels).hex()[:32]


def inputs_tag(client: Client, run_id: str, content: Fingerprint) -> str:
    return derive(client.keys.run_keys_secret, "inputs", run_id, content.digest).hex()


def is_callers(node: Node, run: Run, caller: str) -> bool:
    """Two gateways may each have a token of one name."""
    return (run.caller, run.submitter) == (caller, node.ledger.trust.keys[node.signer(Role.SUBMITTER).id].holder)


async def same_work(node: Node, first: Run, plan: Plan, tag: str, caller: str | None = None) -> Run:
    """The run that a key joins: its first or, for inputs as a person has since corrected them, that continuation.

    A gateway's `caller` does not choose the bundles, so its repeat joins the run whatever was deployed meanwhile.
    """
    if caller is not None and not is_callers(node, first, caller):
        raise Refusal("run.key_conflict", "This key belongs to someone else's run.", "Use a key of your own.")
    run: Run | None = first
    while run is not None and run.request.body.inputs_tag != tag:
        run = await node.follower.run(continuation_id(run.id))
    bundles = {name: step.bundle_digest for name, step in (run or first).plan.steps.items()}
    same_bundles = caller is not None or all(bundles[name] == step.bundle_digest for name, step in plan.steps.items())
    if run is None or not same_bundles:
        other = "inputs" if same_bundles else "bundles"
        cause = f"This key already belongs to run {first.id}, which has other {other}."
        raise Refusal("run.key_conflict", cause, "Repeat that run as it was, or use a new key for new work.")
    return run
