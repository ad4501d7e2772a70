"""A baseline as bytes: gzip of its version, then a line for each record: `["read", "key"]`, a tab, and its JSON."""

import gzip
import io

import orjson

from handfast.contracts.capability.definition import Capability
from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import Snapshot

_VERSION = b"handfast.baseline/v1\n"


def empty_snapshot(capability: Capability) -> Snapshot:
    return {name: read.table() for name, read in capability.reads.items()}


def pack(snapshot: Snapshot) -> bytes:
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as file:
        file.write(_VERSION)
        for name, table in snapshot.items():
            file.writelines(b"%b\t%b\n" % (orjson.dumps([name, key]), row) for key, row in table.rows.items())
    return packed.getvalue()


def unpack(packed: bytes, capability: Capability) -> Snapshot:
    snapshot = empty_snapshot(capability)
    with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
        if file.readline() != _VERSION:
            raise Refusal("baseline.lost", "Another version of Handfast took the baseline.", "Upgrade this verifier.")
        for line in file:
            place, _, row = line[:-1].partition(b"\t")
            name, key = orjson.loads(place)
            snapshot[name].rows[key] = row
    return snapshot
