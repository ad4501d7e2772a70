"""Learns a check and uses it with no broker between: a real database, the real readers, and the real judge."""

import sqlite3
from contextlib import aclosing, closing
from datetime import UTC, datetime

import psycopg

from handfast.contracts.capability.baseline import check_baseline, identify
from handfast.contracts.capability.judge import judge
from handfast.contracts.learning import rewriting
from handfast.contracts.learning.draft import Memory
from handfast.contracts.learning.editing import Document
from handfast.contracts.learning.inference import infer, proof
from handfast.contracts.learning.sample import Period, Sample, Watched
from handfast.contracts.refusal import Refusal
from handfast.services.site.kinds import KINDS
from handfast.services.verifier.reads import Reads
from handfast.services.verifier.whole_database import WholeDatabase
from tests.support import checks
from tests.support.databases import on_mysql

_SPELLINGS = {
    "sqlite": {"SERIAL": "integer primary key", "NOW": "current_timestamp"},
    "postgresql": {"SERIAL": "serial primary key", "NOW": "now()"},
    "mysql": {"SERIAL": "integer primary key auto_increment", "NOW": "now()"},
}


class Student:
    """`text` is the capability as it has been learned so far."""

    def __init__(self, url, script):
        self.url, self.make = url, url.partition(":")[0]
        self.access = checks.access(database=url)
        self.memory, self.added = Memory(), []
        self.sql(script)

    def spelled(self, text):
        for word, sql in _SPELLINGS[self.make].items():
            text = text.replace(word, sql)
        return text

    def sql(self, script):
        statements = [each for each in self.spelled(script).split(";") if each.strip()]
        if self.make == "mysql":
            return on_mysql(self.url, *statements)
        connect = (
            sqlite3.connect(self.url.removeprefix("sqlite:///")) if self.make == "sqlite" else psycopg.connect(self.url)
        )
        with closing(connect) as link:
            cursor = [link.execute(statement) for statement in statements][-1]
            rows = cursor.fetchall() if cursor.description else []
            link.commit()
        return rows

    async def learn(self, text=None, *, meanwhile="", **params):
        if text:
            self.action = self.spelled(text)
            self.text = checks.source(self.action)
        document = Document(self.text.encode(), "capability.yaml")
        rewriting.authors_part(document, self.added)
        capability = rewriting.capability_in(document, "capability.yaml", KINDS)
        bindings, start = checks.bind(capability, **params), datetime.now(UTC)
        async with aclosing(WholeDatabase(self.access)) as database:
            schema = await database.schema(())
            before = await database.snapshot(schema)
            await self._save(params, meanwhile)
            after = await database.snapshot(schema)
        tables = {name: Watched(known.key, before[name], after[name]) for name, known in schema.tables.items()}
        lesson = infer(capability, bindings, Sample(Period(start, datetime.now(UTC)), {}, tables), schema, self.memory)
        samples = lesson.memory.samples
        self.capability, self.doubts = rewriting.with_check(document, "capability.yaml", KINDS, lesson.draft, samples)
        self.text, self.added, self.memory = document.text, document.finish(), lesson.memory
        print(self.text)
        assert proof(self.capability, bindings, lesson) is None
        return document.at()

    async def outcome(self, *, meanwhile="", **params):
        """Of a further save under the learned check. `meanwhile` is SQL that makes it go wrong."""
        capability, before = self.capability, {}
        bindings = checks.bind(capability, **params)
        async with aclosing(Reads({"app": self.access})) as reads:
            try:
                for name in dict.fromkeys([*capability.identity, *capability.reads]):
                    before |= await reads.take(capability, [name], bindings)
                    if match := capability.identity.get(name):
                        bindings = identify(name, match, before[name], bindings)
                check_baseline(capability, bindings, before)
            except Refusal as refusal:
                return refusal.code
            await self._save(params, meanwhile)
            judgement = judge(capability, bindings, before, await reads.take_after(capability, bindings, before))
        self.facts = {name: value.text for name, value in judgement.facts.items()}
        print(judgement.differences)
        return judgement.reason.code if judgement.reason else "confirmed"

    def is_unsure_of(self, *words):
        return any(all(word in doubt for word in words) for doubt in self.doubts)

    async def _save(self, params, meanwhile):
        report = await checks.act(self.action, params, {"database": self.url})
        assert report.status == "replied", report.detail
        if meanwhile:
            self.sql(meanwhile)
