"""Which rows of a batch belong to which run. It lies in the object store in the clear, and holds no value."""

from typing import Literal

from handfast.contracts.encoding import Hex, Model
from handfast.events.log.bodies import RunId


class Piece(Model):
    """One piece of work: a row, or a group of rows."""

    rows: tuple[int, ...]
    run: RunId  # The first of its line of continuations. It need not exist yet.
    replaces: RunId | None = None  # A stopped run that is closed to make way for that one.


class Manifest(Model):
    schema_version: Literal["handfast.batch-manifest/v1"] = "handfast.batch-manifest/v1"
    name: Hex  # A keyed tag of the file's name.
    pieces: tuple[Piece, ...]
    bad_rows: dict[int, str]  # Each with the code of its first problem.

    @property
    def runs(self) -> set[str]:
        return {run for piece in self.pieces for run in (piece.run, piece.replaces) if run}
