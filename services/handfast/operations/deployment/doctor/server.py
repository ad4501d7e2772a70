"""Checks of the NATS server: its version, its fsync setting, the streams and the clock."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from handfast.contracts.refusal import Refusal
from handfast.events.log.versions import LATEST
from handfast.events.run.decisions import REPORT_GRACE
from handfast.operations.deployment.backups.log_swap import is_closed, is_unfinished
from handfast.operations.deployment.doctor.checks import Check, failed, ok, refused, unknown, warning
from handfast.services.nats.bus import Bus
from handfast.services.nats.jetstream import (
    BLOBS_STREAM,
    KEYS_STREAM,
    LOG_STREAM,
    LOG_SUBJECTS,
    OLDEST_SERVER,
    JetStreamStore,
    missing_stream,
)
from handfast.services.nats.stream_admin import StreamAdmin
from handfast.services.nats.stream_settings import unfinished_restore, unsafe_settings
from handfast.services.runtime.retry import retry_until_timeout

NAMES = ("server", "fsync", "streams", "clock")

_SO_THAT_ERASURE_WORKS = {"deny_delete", "deny_purge", "allow_rollup_hdrs"}
_FSYNC = "Set `sync_interval: always` under `jetstream` on every node, or a power cut can reopen a claim."


async def server_checks(bus: Bus, store: JetStreamStore, *, embedded: bool) -> list[Check]:
    log = await retry_until_timeout(lambda: store.describe(LOG_STREAM))
    nodes = log["config"]["num_replicas"] if log else 1
    reports = [] if embedded else await bus.server_reports(nodes)
    if embedded:
        fsync = ok("fsync", "The embedded server syncs every write.")
        clock = unknown("clock", "The server is on this machine, so there is no other clock to compare with.")
    else:
        fsync, clock = fsync_check(reports, nodes), await _clock(store)
    return [_version(bus, reports), fsync, await _streams(StreamAdmin(store), log), clock]


def fsync_check(reports: Sequence[dict[str, Any]], nodes: int) -> Check:
    synced = {item["server"]["name"]: item["data"].get("config", {}).get("sync_always") for item in reports}
    if lax := sorted(name for name, always in synced.items() if not always):
        return failed("fsync", f"Writes are acknowledged before they reach the disk, on {', '.join(lax)}.", _FSYNC)
    if len(synced) < nodes:
        return unknown("fsync", f"{len(synced)} of {nodes} nodes show this login their settings.", _FSYNC)
    return ok("fsync", f"Every write is synced, on {', '.join(sorted(synced))}.")


def clock_check(asked_at: datetime, theirs: datetime, answered_at: datetime) -> Check:
    """The server read its clock between the two readings of ours, which bounds the difference."""
    least = max(theirs - answered_at, asked_at - theirs, timedelta(0))
    most = max(abs(theirs - asked_at), abs(theirs - answered_at))
    if least > REPORT_GRACE / 2:
        side = "ahead of" if asked_at > theirs else "behind"
        detail = f"This machine's clock is {least.total_seconds():.1f} s {side} the server's."
        remedy = "Synchronise both. Each host dates its events, and judges admissions, by its own clock."
        return (failed if least > REPORT_GRACE else warning)("clock", detail, remedy)
    if most > REPORT_GRACE:
        return unknown("clock", "The server answered too slowly to compare clocks.", "Try again.")
    return ok("clock", f"This machine's clock is within {most.total_seconds():.2f} s of the server's.")


def _version(bus: Bus, reports: Sequence[dict[str, Any]]) -> Check:
    own = bus.connection.connected_server_version
    versions = {item["server"]["name"]: item["server"]["ver"] for item in reports}
    listed = "".join(f" {name} runs {version}." for name, version in sorted(versions.items()))
    detail = f"Connected to NATS {own.major}.{own.minor}.{own.patch}.{listed}"
    if any(tuple(map(int, version.split(".")[:2])) < OLDEST_SERVER for version in versions.values()):
        return failed("server", detail, "Upgrade every node to 2.10 or newer.")
    return ok("server", detail)


async def _streams(admin: StreamAdmin, log: dict[str, Any] | None) -> Check:
    store = admin.store
    with suppress(Refusal):  # Only the operator's login may ask about everything that a restore leaves.
        if (log is None or is_closed(log["config"])) and await is_unfinished(admin):
            return refused("streams", unfinished_restore())
    try:
        if log is None:
            raise missing_stream(LOG_STREAM)
        entries = await retry_until_timeout(store.end)
        for name in (KEYS_STREAM, BLOBS_STREAM):
            if (other := await retry_until_timeout(partial(store.describe, name))) is None:
                raise missing_stream(name)
            if unsafe := set(unsafe_settings(other["config"])) - _SO_THAT_ERASURE_WORKS:
                detail = f"The stream {name} could lose what runs need, because of its {', '.join(sorted(unsafe))}."
                return failed("streams", detail, "Give it file storage, and no limits or other options.")
    except Refusal as refusal:
        return refused("streams", refusal)
    if store.version < LATEST:
        detail = f"The log is of version {store.version}, so restores and new keys are less well guarded."
        return warning("streams", detail, "Upgrade every host, then run `handfast topology` and `handfast streams`.")
    if lacking := [subject for subject in LOG_SUBJECTS if subject not in log["config"]["subjects"]]:
        return failed("streams", f"The log does not store {', '.join(lacking)}.", "Run `handfast streams`.")
    if behind := [peer["name"] for peer in log.get("cluster", {}).get("replicas", []) if not peer["current"]]:
        detail = f"The log's copy on {', '.join(behind)} is behind or offline."
        return warning("streams", detail, "Bring it back. The log stops if a second node goes.")
    copies = log["config"]["num_replicas"]
    detail = f"The log has all its {entries} entries and no limits, on {copies} node{'s' * (copies > 1)}."
    return ok("streams", f"{detail} The first {store.freed} are archived." if store.freed else detail)


async def _clock(store: JetStreamStore) -> Check:
    asked_at = datetime.now(UTC)
    log = await retry_until_timeout(lambda: store.describe(LOG_STREAM))
    if log is None or "ts" not in log:
        return unknown("clock", "The server did not tell its time.")
    return clock_check(asked_at, datetime.fromisoformat(log["ts"]), datetime.now(UTC))
