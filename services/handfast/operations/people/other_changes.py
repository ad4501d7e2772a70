"""`--accept-other-changes`: a person signs for what else has changed beside a save that is right."""

from collections.abc import Collection

from handfast.contracts.capability.judge import MAX_DIFFERENCES
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Checked
from handfast.events.run.sealing import Secret
from handfast.operations.people.evidence import differences_of, possible_duplicates


def accepted_changes(secret: Secret, shown: Checked | None, fresh: Checked, named: Collection[str]) -> str | None:
    """The tag to sign for. None if the fresh read leaves nothing to accept. No refusal here holds a value."""
    if fresh.verdict == "confirmed":
        return None
    if fresh.other_changes is None:
        cause = (
            "Other changes can be accepted only if the verifier confirms every declared effect, "
            f"and lists all else that differs, which it does up to {MAX_DIFFERENCES} differences."
        )
        remedy = "Correct the record and try again, or answer `--handled-outside`."
        raise Refusal("reconcile.not_confirmed", f"{cause} {fresh.reason.cause if fresh.reason else ''}", remedy)
    if shown is None or shown.other_changes != fresh.other_changes:
        cause = "The other changes are no longer those that you were shown."
        raise Refusal("reconcile.changes_differ", cause, "Look at the differences again, then answer.")
    if set(named) != set(doubtful := possible_duplicates(differences_of(secret, fresh))):
        cause = f"Of the records that were added, {len(doubtful)} could be a garbled duplicate of the one saved."
        remedy = "Look at each, and name exactly those with `--not-duplicate READ:RECORD`."
        raise Refusal("reconcile.possible_duplicate", cause, remedy)
    return fresh.other_changes
