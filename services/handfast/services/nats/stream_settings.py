"""How the log's stream must be set up, in the server's own JSON."""

from collections.abc import Mapping
from typing import Any

from handfast.contracts.refusal import Refusal
from handfast.events.log.slots import Slot
from handfast.events.log.versions import LATEST

# One for each slot: a leaf whose user may publish only some slots finds no stream on a wider subject.
LOG_SUBJECTS = tuple(f"hf.*.{slot}.*.*" for slot in Slot)

CLOSED_FOR_RESTORE = ["handfast.closed-for-restore"]  # In place of those, until `restore` has finished.

_VERSION = "handfast.version"
# Hosts of version 1 cannot read a version, but write nothing to a stream with any limit. This one is never reached.
_FENCE = 2**62

_REQUIRED = {"storage": "file", "retention": "limits", "deny_delete": True}
# These can neither lose an entry nor change one. Any other setting must be off, known to us or not.
_HARMLESS = frozenset(
    {
        *("name", "description", "metadata", "subjects", "num_replicas", "placement", "compression", "discard"),
        *("duplicate_window", "max_msg_size", "max_consumers", "consumer_limits", "allow_direct", "republish"),
        "deny_purge",  # On until the first archive. A purge that no archive covers shows as lost entries.
    }
)
_OFF: tuple[object, ...] = (None, False, 0, -1, "", "default", [], {})


def unfinished_restore() -> Refusal:
    remedy = "Wait for it. If it was cut short, run `handfast restore` or `handfast archive` again, as before."
    return Refusal("restore.unfinished", "A restore or the first archive is under way, or was cut short.", remedy)


def unsafe_settings(config: Mapping[str, Any]) -> list[str]:
    wrong = [name for name, value in _REQUIRED.items() if config.get(name) != value]
    others = ((name, value) for name, value in config.items() if name not in _REQUIRED and name not in _HARMLESS)
    if version_of(config) > 1 and config.get("max_msgs") in _OFF:
        wrong.append("max_msgs")
    return wrong + [name for name, value in others if value not in _OFF and (name, value) != ("max_msgs", _FENCE)]


def version_of(config: Mapping[str, Any]) -> int:
    named = str((config.get("metadata") or {}).get(_VERSION, ""))
    return int(named) if named.isascii() and named.isdigit() else 1


def upgraded(config: Mapping[str, Any]) -> dict[str, Any]:
    """The same stream, for the latest version."""
    return {
        **config,
        "subjects": list(dict.fromkeys([*config.get("subjects", ()), *LOG_SUBJECTS])),
        "metadata": {**(config.get("metadata") or {}), _VERSION: str(LATEST)},
        "max_msgs": _FENCE,
        "discard": "new",
    }
