"""`kind: mail`: the messages in a Maildir, or in a folder of .eml files."""

from handfast.contracts.capability.reads import MailRead
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.records import MAX_READ_BYTES, Table, read_too_large
from handfast.services.verifier.files import one_name
from handfast.services.verifier.folders import Stamp, listed, open_finished, read_settled
from handfast.services.verifier.messages import record_of
from handfast.services.verifier.reader import Reader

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
                    data = file.read(MAX_READ_BYTES)
                if record := record_of(data, wanted):
                    # A mail client moves a message, and adds flags to its name, when it is opened.
                    table.add({"id": name.rpartition("/")[2].partition(":")[0] if is_maildir else name, **record})

        # A Maildir's messages appear whole, by a rename.
        await read_settled(folder, find, take, quiet_s=0 if is_maildir else spec.quiet, timeout_s=self.access.timeout)
