"""`kind: mail`: the messages in a Maildir, or in a folder of .eml files."""

import email.policy
from email.errors import CloseBoundaryNotFoundDefect, MissingHeaderBodySeparatorDefect, StartBoundaryNotFoundDefect
from email.message import EmailMessage
from email.parser import BytesParser
from typing import Any

from handfast.contracts.encoding import sha256
from handfast.contracts.reads import MailRead
from handfast.contracts.records import MAX_READ_BYTES, Cell, Number, Record, Table, read_too_large, unreadable
from handfast.contracts.templates import Bindings
from handfast.services.verifier.files import one_name
from handfast.services.verifier.folders import Stamp, listed, open_finished, read_settled
from handfast.services.verifier.reader import Reader

_CUT_SHORT = (CloseBoundaryNotFoundDefect, MissingHeaderBodySeparatorDefect, StartBoundaryNotFoundDefect)
_RECIPIENTS = ("to", "cc", "bcc")
_MAILDIR = ("new", "cur")  # In the order in which a message moves, so that it is seen in one of them.


class MailReader(Reader[MailRead]):
    spec = MailRead
    concurrency = 128

    async def read(self, spec: MailRead, bindings: Bindings, table: Table) -> None:
        assert self.access.folder is not None
        if spec.path:
            bindings.path(spec.path, one_name)
        folder = self.access.folder / bindings.text(spec.path or "")
        wanted = None if spec.to is None else bindings.text(spec.to).casefold()
        is_maildir = (folder / "new").is_dir()

        def find() -> dict[str, Stamp]:
            if not is_maildir:
                return listed(folder, "*.eml")
            return {f"{part}/{name}": stamp for part in _MAILDIR for name, stamp in listed(folder / part, "*").items()}

        def take(files: dict[str, Stamp]) -> None:
            if sum(stamp[1] for stamp in files.values()) > MAX_READ_BYTES:
                raise read_too_large()
            table.clear()
            for name in files:
                with open_finished(folder / name) as file:
                    message = BytesParser(policy=email.policy.default).parsebytes(file.read(MAX_READ_BYTES))
                recipients = [address.casefold() for header in _RECIPIENTS for address in _addresses(message, header)]
                if not message.keys() or any(
                    isinstance(defect, _CUT_SHORT) for part in message.walk() for defect in part.defects
                ):
                    raise unreadable("read.truncated", "a file is not a whole mail message")
                if wanted is None or wanted in recipients:
                    # A mail client moves a message, and adds flags to its name, when it is opened.
                    table.add(_record(name.rpartition("/")[2].partition(":")[0] if is_maildir else name, message))

        # A Maildir's messages appear whole, by a rename.
        await read_settled(folder, find, take, quiet_s=0 if is_maildir else spec.quiet, timeout_s=self.access.timeout)


def _record(name: str, message: EmailMessage) -> Record:
    body = message.get_body(("plain", "html"))
    attachments: list[Cell] = []
    for part in message.walk():
        if part is not body and (part.get_filename() or part.get_content_disposition() == "attachment"):
            content: Any = part.get_payload(decode=True) or b""
            attachments.append({"name": part.get_filename(), "sha256": sha256(content), "size": Number(len(content))})
    return {
        "id": name,
        **{header: list(_addresses(message, header)) for header in ("from", *_RECIPIENTS)},
        "message_id": str(message.get("Message-ID", "")).strip(),
        "subject": str(message.get("Subject", "")).strip(),
        "text": body.get_content().replace("\r\n", "\n").strip() if body else None,
        "attachments": attachments,
    }


def _addresses(message: EmailMessage, header: str) -> list[str]:
    return [address.addr_spec for line in message.get_all(header, []) for address in line.addresses]
