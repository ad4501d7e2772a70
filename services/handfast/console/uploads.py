"""A worklist between its upload and its start. It is only in memory, and goes with the sign-in."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Self

from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.operations.session import Client
from handfast.operations.worklist.intake import Upload
from handfast.operations.worklist.preview import Preview, preview_worklist
from handfast.operations.worklist.reading import Reading
from handfast.operations.worklist.running import submit_batch
from handfast.services.site.config import Offer


@dataclass(frozen=True, repr=False)
class Draft:
    """Each answer makes another, with another id. So what is started is read exactly as its page showed it."""

    process: str
    offer: Offer
    file: Upload
    reading: Reading
    is_typed: bool = False
    retry: bool | None = None  # Until the person says: only if the file corrects a row.
    as_new_work: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    preview: Preview = field(default_factory=Preview)
    refusal: Refusal | None = None

    async def examined(self, client: Client, key: PrivateKey) -> Self:
        fresh = replace(self, id=secrets.token_hex(16), refusal=None)
        try:
            preview = await preview_worklist(
                client,
                self.offer.parent,
                self.file,
                reading=self.reading,
                retry_halted=self.retry is not False,
                as_new_work=self.as_new_work,
                person=key,
            )
        except Refusal as refusal:
            return replace(fresh, preview=Preview(headings=self.preview.headings), refusal=refusal)
        if self.retry is not None or preview.questions:
            return replace(fresh, preview=preview)
        actions = {row.action for row in preview.rows}
        decided = replace(fresh, preview=preview, retry="correct" in actions)
        if decided.retry or "retry" not in actions:
            return decided
        # Only the first look tried the corrections, and so knows why one cannot be made.
        left, why = await decided.examined(client, key), {row.row: row for row in preview.bad_rows}
        bad_rows = tuple(why.get(row.row, row) for row in left.preview.bad_rows)
        return replace(left, preview=left.preview.model_copy(update={"bad_rows": bad_rows}))

    async def start(self, client: Client, key: PrivateKey, *, skip_bad_rows: bool) -> str:
        return await submit_batch(
            client,
            self.offer.parent,
            self.file,
            reading=self.reading,
            retry_halted=bool(self.retry),
            skip_bad_rows=skip_bad_rows,
            as_new_work=self.as_new_work,
            person=key,
        )
