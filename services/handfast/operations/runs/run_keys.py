"""A `--key`: which run it names, and whether the work that it is given with is that run's."""

from handfast.contracts.keys import derive
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.log.catalogue import ArchivedRun, RunArchived, Summary
from handfast.events.run.archiving import bundles_of
from handfast.events.run.state import Run, continuation_id
from handfast.operations.archives.reading import archived_line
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


def is_callers(node: Node, run: Run | Summary, caller: str) -> bool:
    """Two gateways may each have a token of one name."""
    return (run.caller, run.submitter) == (caller, node.ledger.trust.keys[node.signer(Role.SUBMITTER).id].holder)


async def same_work(node: Node, first: Run, plan: Plan, tag: str, caller: str | None = None) -> Run:
    """The run that a key joins: its first or, for inputs as a person has since corrected them, that continuation.

    A gateway's `caller` does not choose the bundles, so its repeat joins the run whatever was deployed meanwhile.
    """
    _check_callers(node, first, caller)
    run: Run | None = first
    while run is not None and run.request.body.inputs_tag != tag:
        run = await node.follower.run(continuation_id(run.id))
    bundles = {name: step.bundle_digest for name, step in (run or first).plan.steps.items()}
    same_bundles = caller is not None or all(bundles[name] == step.bundle_digest for name, step in plan.steps.items())
    if run is None or not same_bundles:
        raise _conflict(first.id, same_bundles)
    return run


async def joined_id(node: Node, run_id: str, plan: Plan, tag: str, caller: str | None = None) -> str | None:
    """As `same_work`, by the id that a key gives, and for an archived run too. None if it has no sound request."""
    try:
        first = await node.follower.run(run_id)
        return (await same_work(node, first, plan, tag, caller)).id if first else None
    except RunArchived:
        line = await archived_line(node, run_id)
    if not line:
        return None
    summaries = {run.id: run.summary for run in line if run.summary}
    _check_callers(node, summaries[run_id], caller)
    joined = next((run.id for run in line if has_inputs(run, tag)), None)
    same_bundles = caller is not None or summaries[joined or run_id].bundles == bundles_of(plan)
    if joined is None or not same_bundles:
        raise _conflict(run_id, same_bundles)
    return joined


def has_inputs(run: Run | ArchivedRun, tag: str) -> bool:
    if isinstance(run, Run):
        return run.request.body.inputs_tag == tag
    return run.summary is not None and tag.startswith(run.summary.inputs_tag)


def _check_callers(node: Node, run: Run | Summary, caller: str | None) -> None:
    if caller is not None and not is_callers(node, run, caller):
        raise Refusal("run.key_conflict", "This key belongs to someone else's run.", "Use a key of your own.")


def _conflict(run_id: str, same_bundles: bool) -> Refusal:
    cause = f"This key already belongs to run {run_id}, which has other {'inputs' if same_bundles else 'bundles'}."
    return Refusal("run.key_conflict", cause, "Repeat that run as it was, or use a new key for new work.")
