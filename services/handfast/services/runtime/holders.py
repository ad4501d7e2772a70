"""Who can open a run's values or a batch's file, and what to tell someone who cannot."""

import shlex
from collections.abc import Iterable
from datetime import datetime

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.run.ledger import Ledger
from handfast.events.run.sealing import RunKeys
from handfast.events.run.state import Run, continuation_id
from handfast.events.views import attention
from handfast.services.runtime.follower import Follower

NOT_SEALED_TO_US = "values.not_sealed_to_us"
_MOST_NAMED = 5


def holders(ledger: Ledger, keys: RunKeys) -> list[str]:
    """The people who hold a copy under a key that is still in use."""
    in_use = (ledger.trust.keys.get(key_id) for key_id in keys.run if key_id not in ledger.withdrawn)
    return sorted({key.holder for key in in_use if key and key.role == Role.PERSON})


async def hidden_run(follower: Follower, key_id: str, keys: RunKeys, run: Run) -> Refusal:
    latest = run
    while latest.statement and (later := await follower.run(continuation_id(latest.id))):
        latest = later
    is_open = latest.live or attention.needs(latest)
    return hidden_from(follower.ledger, key_id, keys, run.systems, None if is_open else run.request.time)


def hidden_from(
    ledger: Ledger, key_id: str, keys: RunKeys, systems: Iterable[str], closed_since: datetime | None
) -> Refusal:
    """`closed_since` is when the work began, if it needs nobody now, and so is shared only on request."""
    if (own := ledger.trust.keys.get(key_id)) is None:
        cause = f"The values are hidden from the key {key_id}, which trust.json does not list."
        return Refusal(NOT_SEALED_TO_US, cause, "Use the right key, or add it to trust.json everywhere.")
    *others, last = [name for name in holders(ledger, keys) if name != own.holder][:_MOST_NAMED] or [""]
    whom = f"{', '.join(others)} or {last}" if others else last
    if unserved := [system for system in systems if not own.serves(system)]:
        cause = f"The values are hidden from you, because your key does not serve {', '.join(unserved)}."
        remedy = f"Leave this work to {whom}, or ask" if whom else "Ask"
        return Refusal(NOT_SEALED_TO_US, cause, f"{remedy} an operator for a key that does.")
    cause = "The values are hidden from you, because this work began before its submitter knew your key."
    if not whom:
        return Refusal(NOT_SEALED_TO_US, cause, "Nobody else can open them either. Start a new run for what is left.")
    since = f" --since {closed_since.astimezone():%F}" if closed_since else ""
    command = f"handfast keys share {shlex.quote(own.holder)}{since}"
    return Refusal(NOT_SEALED_TO_US, cause, f"Ask {whom} to share it with you: `{command}`.")
