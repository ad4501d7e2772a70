"""Verifies a long export's signatures on another core, a little ahead of the audit.

For each line, the helper process writes the id of its signature if that is valid. The audit still decides which key
must have signed what, and verifies every other signature itself, so a helper that fails costs only time.
"""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events.audit import export
from handfast.events.log.signing import Entry, is_signed_by, signature_id
from handfast.services.site.files import read_json, read_lines

WORTH_A_PROCESS_BYTES = 8 << 20

_NOT_VERIFIED = bytes(32)


def verified_ahead(path: Path, trust: Path, verified: deque[bytes]) -> Generator[bytes, None, None]:
    """An export's lines. Before each is yielded, the helper's result for it is appended to `verified`."""
    lines = read_lines(path, export.MAX_LINE_BYTES)
    if not (path.is_file() and trust.is_file() and path.stat().st_size >= WORTH_A_PROCESS_BYTES) or os.cpu_count() == 1:
        yield from lines
        return
    # -P, so that it imports nothing from the folder that the auditor works in.
    command = [sys.executable, "-P", "-m", __name__, str(path), str(trust)]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as helper:
        assert helper.stdout is not None
        try:
            for line in lines:
                verified.append(helper.stdout.read(len(_NOT_VERIFIED)))
                yield line
        finally:
            helper.kill()


def _verify_line(line: bytes, trust: Trust) -> bytes:
    with suppress(Refusal):
        entry = export.parse_line(line)
        if isinstance(entry, Entry) and (key := trust.keys.get(entry.key_id)) and is_signed_by(entry, key.public_key):
            return signature_id(entry, key.public_key)
    return _NOT_VERIFIED


if __name__ == "__main__":
    log, keys = Path(sys.argv[1]), read_json(Trust, Path(sys.argv[2]))
    sys.stdout.buffer.writelines(_verify_line(line, keys) for line in read_lines(log, export.MAX_LINE_BYTES))
