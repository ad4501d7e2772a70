"""Verifies a long export's signatures on another core, a little ahead of the audit.

The helper only ever names signatures that are sound. The audit still decides which key must have signed
what, and verifies for itself whatever the helper has not named, so a helper that fails costs only time.
"""

import os
import subprocess
import sys
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from handfast.contracts import keys
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.events.audit import export
from handfast.events.log.signing import PAYLOAD_TYPE, Entry
from handfast.services.site.files import read_json, read_lines

WORTH_A_PROCESS_BYTES = 8 << 20

_NOTHING = bytes(32)


def verified_ahead(path: Path, trust: Path) -> Generator[bytes, None, None]:
    """An export's lines."""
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
                keys.remember_sound(helper.stdout.read(len(_NOTHING)))
                yield line
        finally:
            helper.kill()


def _sound_signature(line: bytes, trust: Trust) -> bytes:
    with suppress(Refusal):
        if isinstance(entry := export.parse_line(line), Entry) and (signer := trust.keys.get(entry.key_id)):
            signed = signer.public_key, keys.dsse_message(PAYLOAD_TYPE, entry.data), entry.signature
            if keys.is_signed(*signed):
                return keys.signature_id(*signed)
    return _NOTHING


def _help(path: Path, trust: Trust) -> None:
    sys.stdout.buffer.writelines(_sound_signature(line, trust) for line in read_lines(path, export.MAX_LINE_BYTES))


if __name__ == "__main__":
    _help(Path(sys.argv[1]), read_json(Trust, Path(sys.argv[2])))
