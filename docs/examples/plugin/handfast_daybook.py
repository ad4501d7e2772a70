"""A system of record in one file, with a line of JSON for each entry."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

from handfast.api.plugins import ActionSpec, Reader, ReadSpec, Report, Sender, Template, cell_of, unreadable


class DaybookRead(ReadSpec):
    rank = 1
    needs = ("daybook",)

    account: Template


class DaybookReader(Reader[DaybookRead]):
    spec = DaybookRead

    async def read(self, spec, bindings, table):
        text = await asyncio.to_thread(Path(self.access.options["daybook"]).read_text, "utf-8")
        if text and not text.endswith("\n"):
            raise unreadable("read.truncated", "the last line is not finished")
        for entry in map(json.loads, text.splitlines()):
            if entry["account"] == bindings.text(spec.account):
                table.add(cell_of(entry))


class DaybookAction(ActionSpec):
    one_request = True
    may_call_models = False
    needs = ("daybook",)

    entry: dict[str, Template]


class DaybookSender(Sender[DaybookAction]):
    spec = DaybookAction

    @asynccontextmanager
    async def prepare(self, action, bindings, bundle):
        line = json.dumps(bindings.texts(action.entry)).encode() + b"\n"
        with Path(self.access.options["daybook"]).open("ab", buffering=0) as daybook:

            async def send(seconds):
                daybook.write(line)
                return Report("replied", "The entry was written.")

            yield send
