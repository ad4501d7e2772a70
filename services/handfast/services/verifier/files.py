"""`kind: file`: the rows of CSV or JSON files in a folder, or the files themselves by their digests."""

import csv
import glob
import hashlib
import io
from collections.abc import Iterable, Iterator
from functools import partial

from handfast.contracts.capability.reads import FileRead
from handfast.contracts.refusal import Refusal
from handfast.contracts.templates.text import Bindings, references, unsafe
from handfast.contracts.values.records import (
    MAX_READ_BYTES,
    Cell,
    Number,
    Table,
    read_too_large,
    records_at,
    unavailable,
    unreadable,
)
from handfast.services.verifier.folders import Stamp, listed, open_finished, read_settled
from handfast.services.verifier.pages import parsed
from handfast.services.verifier.reader import Reader

MAX_DIGESTED_BYTES = 4 << 30


class FileReader(Reader[FileRead]):
    spec = FileRead
    concurrency = 128  # Most of a read's time is spent waiting for quiet.

    async def read(self, spec: FileRead, bindings: Bindings, table: Table) -> None:
        folder, pattern = self.access.folder, bindings.path(spec.path, one_name)
        assert folder is not None
        # A report of a fixed name is expected to be there. It may be gone only because it is being replaced.
        standing = spec.format != "digest" and not glob.has_magic(spec.path) and not any(references(spec.path))

        def take(files: dict[str, Stamp]) -> None:
            if standing and not files:
                raise unavailable("read.failed", f"there is no file {spec.path}")
            if sum(stamp[1] for stamp in files.values()) > (
                MAX_DIGESTED_BYTES if spec.format == "digest" else MAX_READ_BYTES
            ):
                raise read_too_large()
            table.clear()
            for name in files:
                with open_finished(folder / name) as file:
                    for record in _records(spec, file):
                        table.add(record | {"_file": name} if isinstance(record, dict) else record)

        find = partial(listed, folder, pattern)
        await read_settled(folder, find, take, quiet_s=spec.quiet, timeout_s=self.access.timeout)


def one_name(text: str) -> str:
    if "/" in text:
        raise unsafe("A value for a file's name holds a `/`.")
    return glob.escape(text)


def _records(spec: FileRead, file: io.BufferedReader) -> Iterable[Cell]:
    if spec.format == "digest":
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return [{"sha256": digest, "size": Number(file.tell())}]
    try:
        text = file.read(MAX_READ_BYTES).decode(spec.encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise Refusal("read.malformed", f"a file is not {spec.encoding} text.", "Set the read's `encoding`.") from None
    if spec.format == "csv":
        return _rows(spec, text)
    document = parsed(text.encode())
    return [document] if spec.records is None and isinstance(document, dict) else records_at(document, spec.records)


def _rows(spec: FileRead, text: str) -> Iterator[Cell]:
    # A space after a delimiter is part of a value, unless the header has one too.
    padded = f"{spec.delimiter} " in text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=spec.delimiter, skipinitialspace=padded, strict=True)
    rows = (row for row in reader if any(map(str.strip, row)))
    try:
        header = [name.strip() for name in next(rows, [])]
        named = list(filter(None, header))
        if not named or len(set(named)) < len(named):
            raise unreadable("read.malformed", "a file has no header, or two columns of one name")
        if absent := [name for name in spec.key if name not in (*header, "_file")]:
            remedy = "Check the read's `key` and `delimiter`, and that the header is the file's first row."
            raise Refusal("read.no_key", f"the header of a file has no column {absent[0]}.", remedy)
        for row in rows:
            if len(row) != len(header) or any(cell for name, cell in zip(header, row, strict=True) if not name):
                raise unreadable("read.malformed", f"the cells in line {reader.line_num} do not fit the header")
            yield {name: cell for name, cell in zip(header, row, strict=True) if name}
    except csv.Error:
        problem = f"line {reader.line_num} has a stray or unclosed quote, or a cell of over 128 KiB"
        raise unreadable("read.malformed", problem) from None
