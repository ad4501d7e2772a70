"""`learn`: one real save, and a record check drafted from what it changed."""

import asyncio
import difflib
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from handfast.contracts.capability.baseline import identify
from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.reads import SqlRead
from handfast.contracts.encoding import Model, digest_of
from handfast.contracts.learning import rewriting
from handfast.contracts.learning.draft import Memory
from handfast.contracts.learning.editing import Added, Document
from handfast.contracts.learning.inference import Lesson, check_sample, infer, proof
from handfast.contracts.learning.request import request_lines
from handfast.contracts.learning.sample import Sample
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.process.plan import Plan, PlannedStep, Trial
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.templates.text import Bindings
from handfast.events.run.steps import Step
from handfast.operations.authoring.learning_sample import Watcher
from handfast.operations.authoring.notebook import Notebook, folder_for
from handfast.operations.authoring.trial_runs import TRIAL_TERMS, close, close_earlier_trials, trial, why_held
from handfast.operations.authoring.trying import bindings_of, check_not_production, reply_lines
from handfast.operations.people import decisions
from handfast.operations.plans.loading import trial_of
from handfast.operations.runs.inputs import fingerprint
from handfast.operations.runs.running import check_runnable
from handfast.operations.session import Client, Session, StrPath
from handfast.services.site.access import Access
from handfast.services.site.bundles import CAPABILITY_FILE, Bundle
from handfast.services.site.config import SERVICES
from handfast.services.site.files import check_writable, explained, read_bytes, write_bytes
from handfast.services.site.kinds import KINDS

if TYPE_CHECKING:  # aiohttp and SQLAlchemy are slow to import, and every command imports this module.
    from handfast.operations.authoring.learning_reads import OwnReads

_ANSWERED_ILL = ("failed", "refused", "busy")


class Learned(Model):
    """It holds values. Show it to the author, and log none of it."""

    run_id: str
    written: bool = False
    confirmed: bool = False  # The check that was written confirms the save that it was learned from.
    reason: Reason | None = None  # Why not.
    request: tuple[str, ...] = ()
    reply: tuple[str, ...] = ()
    samples: int = 0
    change: tuple[str, ...] = ()  # To capability.yaml, as the lines of a unified diff.
    doubts: tuple[str, ...] = ()  # What the samples could not tell. Each is also a comment in the file.
    notes: tuple[str, ...] = ()


class Lessons(Model):
    """What a further sample of the same save builds on."""

    subject: str = ""
    texts: dict[str, str] = {}  # With each file as its digest.
    whole_database: bool = False
    added: tuple[Added, ...] = ()
    memory: Memory = Memory()


async def learn(
    session: Session, bundle: StrPath, params: Mapping[str, object], *, skip: Collection[str] = ()
) -> Learned:
    """Make one real save, and write `reads`, `identity`, `effects` and `scope` into the bundle's capability.yaml.

    Called again with other values, it replaces what it wrote and the author has not edited. `skip` names tables that it
    should not look at. A production site refuses it.
    """
    client = Client.of(session)
    check_not_production(session, "learn")
    loaded = Bundle.read(Path(bundle))
    if loaded.flow:
        raise Refusal("usage", f"{bundle} is a Flow bundle, which declares its own effects.", "Name a capability.")
    check_writable(loaded.folder)
    notebook = Notebook(client, loaded.folder, Lessons)
    earlier = kept[1] if (kept := await notebook.read()) else Lessons()
    pupil = _Pupil.of(client, loaded, earlier, params)
    async with aclosing(pupil.watcher(skip)) as watcher, client.open_log(*SERVICES):
        await close_earlier_trials(client, pupil.capability.system)
        await watcher.look_before(pupil.capability.bindings(pupil.lessons.texts, "not-yet-known"), skip)
        async with pupil.stand_in() as plan:
            async with trial(client, plan, pupil.texts) as (run, step):
                bindings = await bindings_of(client, pupil.capability, pupil.lessons.texts, run, step)
                sample = await _sample_of(watcher, pupil.capability, bindings, step)
            said = (await decisions.evidence(client, run.id, step.name)).reply
            request = request_lines(pupil.capability, bindings) if step.attempt.started else ()
            result = Learned(run_id=run.id, request=tuple(request), reply=reply_lines(step, said))
            try:
                if isinstance(sample, Refusal):
                    raise sample
                result, lessons = await pupil.write(result, watcher, bindings, sample)
                await notebook.write(run.id, lessons)
                if step.interface.one_request and not step.doubts:  # We have seen it land.
                    await close(client, step)
            except Refusal as refusal:  # The save has been sent, so this is an outcome.
                result = result.model_copy(update={"reason": refusal.reason})
    return result.model_copy(update={"notes": tuple(filter(None, [why_held(step, is_checked=False)]))})


async def _sample_of(watcher: Watcher, capability: Capability, bindings: Bindings, step: Step) -> Sample | Refusal:
    if step.outcome == "HALTED_BEFORE_EFFECT" and step.reason:
        return Refusal(step.reason.code, step.reason.cause, "Nothing was saved. Deal with that, and learn again.")
    if step.attempt.status in _ANSWERED_ILL:
        cause = "The system answered with an error, so whatever changed is no sample of a right save."
        return Refusal("learn.save_failed", cause, "Correct the action or the parameters, and learn again.")
    try:
        return await watcher.look_after(capability, bindings, accepted=step.attempt.status == "accepted")
    except Refusal as refusal:
        return refusal


@dataclass(repr=False)
class _Pupil:
    """One bundle, from the author's part of its capability.yaml to the file that is written."""

    client: Client
    bundle: Bundle
    document: Document
    capability: Capability
    texts: dict[str, str]
    access: Access
    reads: "OwnReads"
    lessons: Lessons

    @classmethod
    def of(cls, client: Client, bundle: Bundle, earlier: Lessons, params: Mapping[str, object]) -> "_Pupil":
        from handfast.operations.authoring.learning_reads import OwnReads

        source = str(bundle.folder / CAPABILITY_FILE)
        document = Document(bundle.files[CAPABILITY_FILE], source)
        document.add(rewriting.heading(document, bundle.folder.resolve().name, client.settings.systems))
        rewriting.capability_in(document, source, KINDS)  # Now, while its lines have the numbers that the author sees.
        rewriting.authors_part(document, earlier.added)
        build = partial(rewriting.capability_in, document, source, KINDS)
        if not (capability := build()).saves:
            raise Refusal(
                "learn.no_action", f"{source} has no `action`, so there is no save to learn from.", "Add one."
            )
        rewriting.check_editable(document, source)
        step = PlannedStep(
            interface=capability.interface, bundle_digest=bundle.digest, admission=None, bundle_path=None
        )
        plan = Plan(parent=Trial(name=capability.name), steps={capability.name: step})
        texts = checked_inputs(plan, params)
        digested = texts | fingerprint(plan, texts).files
        check_sample(capability.bindings(digested, ""))
        client.config.check_reaches(capability.system, capability)
        access = client.config.access("read")[capability.system]
        only_looks_up = all(
            name in capability.identity and isinstance(spec, SqlRead) for name, spec in capability.reads.items()
        )
        whole_database = only_looks_up or (
            earlier.whole_database and rewriting.has_learned_reads(capability, earlier.added)
        )
        if whole_database and not access.database:
            cause = f"{source} has no `reads`, and systems.{capability.system}.read has no `database` to look at."
            raise Refusal(
                "learn.nothing_to_read", cause, "Add a read, such as `reads: {orders: {kind: rest, path: /orders}}`."
            )
        subject = digest_of([repr(document.at(part)) for part in ("system", "params", "codes", "action")])
        is_same_save = subject == earlier.subject and whole_database == earlier.whole_database
        memory = earlier.memory if is_same_save and digested != earlier.texts else Memory()
        lessons = Lessons(subject=subject, texts=digested, whole_database=whole_database, memory=memory)
        return cls(
            client,
            bundle,
            document,
            capability,
            texts,
            access,
            OwnReads(access, document.at("reads") or {}, build),
            lessons,
        )

    @property
    def path(self) -> Path:
        return self.bundle.folder / CAPABILITY_FILE

    def watcher(self, skip: Collection[str]) -> Watcher:
        from handfast.services.verifier.whole_database import WholeDatabase

        if skip and not self.lessons.whole_database:
            raise Refusal("usage", "--skip is for a bundle with no reads of its own.", "Leave it out.")
        return Watcher(self.reads, WholeDatabase(self.access) if self.lessons.whole_database else None)

    @asynccontextmanager
    async def stand_in(self) -> AsyncIterator[Plan]:
        home = folder_for(self.client, self.bundle.folder)
        with explained(home, "write"):
            home.mkdir(parents=True, exist_ok=True, mode=0o700)
        with TemporaryDirectory(dir=home) as folder:
            files = {**self.bundle.files, CAPABILITY_FILE: rewriting.stand_in(self.document, self.reads.settings())}
            for name, data in files.items():
                write_bytes(Path(folder, name), data)
            plan = trial_of(Path(folder), self.client.settings)[0]
            check_runnable(self.client, plan, TRIAL_TERMS)
            yield plan

    async def write(
        self, result: Learned, watcher: Watcher, bindings: Bindings, sample: Sample
    ) -> tuple[Learned, Lessons]:
        source, original = str(self.path), self.bundle.files[CAPABILITY_FILE]
        authors = rewriting.capability_in(self.document, source, KINDS, self.reads.settings())
        lesson = await asyncio.to_thread(infer, authors, bindings, sample, watcher.schema, self.lessons.memory)
        lesson.draft.entries[:0] = self.reads.entries()
        capability, doubts = rewriting.with_check(self.document, source, KINDS, lesson.draft, lesson.memory.samples)
        reason = proof(capability, bindings, lesson) or await self._fault_in_reads(capability, bindings, lesson)
        if reason:
            self.document.comment([f"This check does not confirm the save that it was learned from. {reason.cause}"])
        if read_bytes(self.path) != original:
            raise Refusal("learn.file_changed", f"{source} was edited during the save.", "Learn again.")
        with explained(self.path, "write"):
            mode = self.path.stat().st_mode
            write_bytes(self.path, self.document.to_bytes())
            self.path.chmod(mode)
        old, new = Document(original, source).text.splitlines(), self.document.text.splitlines()
        change = tuple(difflib.unified_diff(old, new, source, source, n=1, lineterm=""))
        told = {"written": True, "confirmed": reason is None, "reason": reason, "change": change}
        result = result.model_copy(update=told | {"doubts": tuple(doubts), "samples": lesson.memory.samples})
        return result, self.lessons.model_copy(update={"added": tuple(self.document.finish()), "memory": lesson.memory})

    async def _fault_in_reads(self, capability: Capability, bindings: Bindings, lesson: Lesson) -> Reason | None:
        """The queries were drafted from whole tables. Only the database can say that they pick the same records."""
        drafted = [name for name in capability.reads if name not in self.capability.reads]
        try:
            for name, match in capability.identity.items():
                bindings = identify(name, match, lesson.reads[name].before, bindings)
            from handfast.services.verifier.reads import Reads

            async with aclosing(Reads({capability.system: self.access})) as reads:
                found = await reads.take(capability, drafted, bindings)
        except Refusal as refusal:
            return refusal.reason
        for name, table in found.items():
            if any(change.new and change.key not in table.rows for change in lesson.reads[name].changes):
                cause = f"The drafted read `{name}` does not show the records that the save changed."
                return Reason(code="learn.read_differs", cause=cause, remedy="Correct its query, then `handfast try`.")
        return None
