"""Versions of the log's rules. A run is judged by the one that its request names."""

import re

import orjson

from handfast.contracts.refusal import Refusal

LATEST = 2

_TYPE = re.compile(r"handfast\.[\w-]+\.v(\d{1,9})", re.ASCII)


def named_in(data: bytes) -> int:
    """The version that an event names, whatever else it holds. Every later version keeps these two places."""
    try:
        document = orjson.loads(data)
        of_type, of_body = _TYPE.fullmatch(document["type"]), document["data"].get("version")
    except (orjson.JSONDecodeError, AttributeError, LookupError, TypeError):
        return 1
    return max(int(of_type[1]) if of_type else 1, of_body if isinstance(of_body, int) else 1)


def too_new(what: str, version: int) -> Refusal:
    cause = f"{what} is of version {version}, and this Handfast knows versions up to {LATEST}."
    return Refusal("log.newer_version", cause, "Upgrade Handfast here.")


def not_upgraded(what: str) -> Refusal:
    cause = f"{what} needs version {LATEST} of the log, and this log is still of version 1."
    return Refusal("log.old_version", cause, "Upgrade every host, then run `handfast topology` and `handfast streams`.")
