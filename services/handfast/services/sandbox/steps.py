"""Runs sealed code as a step. The executor hosts transforms, and the verifier hosts checkers."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from handfast.contracts.admission import timestamp
from handfast.contracts.code.artifacts import artifact_ref
from handfast.contracts.encoding import sha256
from handfast.contracts.process.plan import bundle_changed
from handfast.contracts.process.v1 import LOCAL
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.contracts.values.records import dump_exact, load_exact
from handfast.contracts.values.stored_file import FILE, StoredFile
from handfast.events.log.bodies import Acted, Extended, Sealed
from handfast.events.log.store import Unavailable
from handfast.events.run import decisions
from handfast.events.run.decisions import DeclareLost, Wait
from handfast.events.run.sealing import Opened, Secret
from handfast.events.run.state import Run
from handfast.events.run.steps import Step
from handfast.services.runtime.acting import Act, ActingService, declare_lost, reported
from handfast.services.runtime.journal import Journal
from handfast.services.runtime.node import Node
from handfast.services.runtime.worker import Job, background
from handfast.services.sandbox import MAX_ARCHIVE_BYTES, Finished, unpacked
from handfast.services.sandbox.artifacts import get_file, put_file
from handfast.services.sandbox.trust import check_code_accepted
from handfast.services.site.acceptance import check_accepted
from handfast.services.site.config import Settings
from handfast.services.site.files import read_bytes

ARCHIVE_FILE = "source.zip"

_EXTENSION_S = 30


class _CodeService(ActingService):
    def __init__(self, node: Node, settings: Settings, journal: Journal) -> None:
        super().__init__(node, journal)
        self._settings = settings
        self._semaphore = asyncio.Semaphore(os.cpu_count() or 1)

    def _serves(self, step: Step) -> bool:
        system = step.interface.system
        if not step.lifecycle.runs_code or (system != LOCAL and system not in self._settings.systems):
            return False
        ours = self.node.ledger.trust.keys.get(self.node.keys.signing(self.role).id)
        return ours is not None and ours.serves(system)

    async def _prepare(self, run: Run, step: Step, secret: Secret, held: AsyncExitStack) -> Act:
        code, settings = step.planned.code, self._settings
        assert code is not None and step.permit is not None
        check_accepted(settings, run.plan, run.request.body.terms)
        await asyncio.to_thread(check_code_accepted, code, settings.code, self.node.ledger.trust, self.node.now())
        await held.enter_async_context(self._semaphore)
        archive = await asyncio.to_thread(self._archive, step)
        sandbox = await held.enter_async_context(unpacked(archive, code.manifest, settings.code))
        values = {name: secret.open(value) for name, value in step.permit.body.inputs.items()}
        document = dump_exact(await self._input_document(run, step, values, sandbox.inputs))

        async def act(_: float) -> Acted | Awaitable[Acted]:
            finished = await sandbox.run(document)
            if finished.ok:
                return self._conclude(run, step, values, finished, secret)
            failed = reported(step, "failed", finished.summary)
            return failed.model_copy(update={"detail": secret.box_text(finished.detail)})

        return act

    async def _conclude(
        self, run: Run, step: Step, values: Mapping[str, Opened], finished: Finished, secret: Secret
    ) -> Acted:
        """A transform's files go to the object store, to wait there for their checker."""
        assert step.planned.code is not None
        outputs: dict[str, Sealed] = {}
        pieces: list[str] = []
        async with background(self._keep_extending(run, step)):
            for output in step.planned.code.manifest.outputs:
                if path := finished.outputs.get(output.name):
                    file = await put_file(self.node.store, path, Path(output.relative_path).name, output.media_type)
                    outputs[output.name] = secret.seal(Opened.new(output.name, FILE, file.model_dump_json()))
                    pieces += file.pieces
        return reported(step, "replied", finished.summary).model_copy(
            update={"outputs": outputs, "pieces": tuple(pieces)}
        )

    async def _keep_extending(self, run: Run, step: Step) -> None:
        """Storing files takes as long as the link needs, so say that we are still at it, in good time."""
        while self.node.store.version > 1 and step.ending is None:
            left_s = (step.report_due - self.node.now()).total_seconds()
            await asyncio.sleep(max(left_s - _EXTENSION_S / 2, 1))
            with suppress(Refusal, Unavailable):
                await self.node.record(self.role, run, step, Extended(seconds=_EXTENSION_S), mark=secrets.token_hex(4))

    def _archive(self, step: Step) -> bytes:
        """The site's own copy or, where it lists none, the one that the parent points at."""
        system, planned = self._settings.systems.get(step.interface.system), step.planned
        paths = [path / ARCHIVE_FILE if path.is_dir() else path for path in (system.bundles if system else ())]
        if not paths and planned.bundle_path and not self._settings.production:
            paths = [Path(planned.bundle_path)]
        if not (paths := [path for path in paths if path.is_file()]):
            cause = f"The site has no sealed code for the system {step.interface.system}."
            raise Refusal("bundle.not_found", cause, "List it under that system's `bundles` in deploy.yaml.")
        for path in paths:
            if sha256(archive := read_bytes(path, MAX_ARCHIVE_BYTES)) == planned.bundle_digest:
                return archive
        raise bundle_changed(step.name)

    async def _input_document(self, run: Run, step: Step, values: Mapping[str, Opened], folder: Path) -> dict[str, Any]:
        """`input.json`, as OpenAdapt's protocol lays it out."""
        document: dict[str, Any] = {
            name: load_exact(value.text.encode()) if value.type == "json" else value.text
            for name, value in values.items()
        }
        for given in run.plan.files_into(step.name):
            file, producer = StoredFile.parse(values[given.name].text), run.steps[given.producer]
            checker = run.steps[given.checked_by].ending if given.checked_by else None
            assert producer.planned.code is not None and producer.action is not None
            reference = artifact_ref(
                content_digest=f"sha256:{file.sha256}",
                size_bytes=file.size,
                media_type=file.media_type,
                output_name=given.output,
                execution_id=f"process-{run.id}",
                created_at=timestamp(producer.action.time),
                storage_boundary=producer.planned.code.child.storage_boundary,
                data_classification=producer.planned.code.child.data_classification,
                verifier_receipt_digest=f"sha256:{checker.digest}" if checker else None,
            )
            path = await get_file(self.node.store, file, folder / given.name)
            document[given.name] = {"artifact_ref": reference, "local_path": str(path)}
        for actuation in run.actuations_for(step):
            assert actuation.answer is not None
            name, answer = f"verify_{actuation.name}_receipt", actuation.answer
            completion = {"child": actuation.name, "answered_by": answer.key_id, "decided_at": timestamp(answer.time)}
            (folder / name).write_bytes(orjson.dumps(completion))
            document[name] = {"receipt_digest": f"sha256:{answer.digest}", "local_path": str(folder / name)}
        return document


class Transforms(_CodeService):
    role = Role.EXECUTOR


class Checkers(_CodeService):
    role = Role.VERIFIER

    def due(self, run: Run) -> Iterator[Job | Wait]:
        yield from super().due(run)
        for step in run.watched.values():
            if step.claim is not None and self._serves(step):
                match move := decisions.once_claimed(step, now=self.node.now()):
                    case Wait():
                        yield move
                    case DeclareLost():
                        yield Job(f"lost {step.name}", partial(declare_lost, self.node, run, step))

    async def _conclude(
        self, run: Run, step: Step, values: Mapping[str, Opened], finished: Finished, secret: Secret
    ) -> Acted:
        """A checker confirms only by naming exactly what it was given to check."""
        given = [file.name for file in run.plan.files_into(step.name) if file.checked_by is None]
        files = {f"sha256:{StoredFile.parse(values[name].text).sha256}" for name in given}
        answers = {f"sha256:{actuation.answer.digest}" for actuation in run.actuations_for(step) if actuation.answer}
        said = finished.verification
        if said is None:
            return reported(step, "failed", "The checker wrote no valid verification.json.")
        if (set(said.artifact_digests), set(said.child_receipt_digests)) != (files, answers):
            return reported(step, "failed", "The checker names other digests than those that it was given to check.")
        return reported(step, "replied", "The checker confirmed exactly what it was given.")
