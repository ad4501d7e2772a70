"""Runs the cases of sealed code in the sandbox that its steps will use, and signs its admission."""

import asyncio
import hashlib
import json
import mimetypes
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

from handfast.contracts.admission import timestamp
from handfast.contracts.code.artifacts import artifact_ref
from handfast.contracts.code.manifest import CodeAdmissionPayload, Manifest, dig
from handfast.contracts.code.recipe import RECIPE_FILE
from handfast.contracts.documents import parse_yaml
from handfast.contracts.outcomes import StepOutcome
from handfast.contracts.qualification import code_campaign
from handfast.contracts.qualification.campaign import TrialResult
from handfast.contracts.qualification.code_campaign import CodeCase, CodeCases, CodeEvidence, CodeTrial
from handfast.contracts.refusal import Refusal
from handfast.operations.authoring.code import MANIFEST_FILE
from handfast.operations.session import Client
from handfast.services import sandbox
from handfast.services.sandbox.interpreter import interpreter
from handfast.services.sandbox.steps import ARCHIVE_FILE
from handfast.services.site.code_settings import CodeSettings
from handfast.services.site.files import check_writable, explained, read_bytes, read_json, write_bytes

_STDERR_LINES_SHOWN = 4


def is_code(folder: Path) -> bool:
    """Whether it is code, sealed or not, and so no bundle."""
    with explained(folder):
        names = (ARCHIVE_FILE, RECIPE_FILE)
        return any((folder / name).is_file() for name in names) and not (folder / "capability.yaml").exists()


async def qualify_code(
    client: Client,
    folder: Path,
    cases: Path,
    out: Path,
    *,
    valid_for: timedelta,
    on_trial: Callable[[TrialResult], None] | None,
) -> tuple[CodeAdmissionPayload | None, list[TrialResult]]:
    """Stops at the first trial that fails, and then writes nothing."""
    campaign = _Campaign.read(folder, cases, client.settings.code)
    evidence_path, key = out.with_suffix(".evidence.json"), client.keys.qualifier()
    if out.is_dir() or {out.resolve(), evidence_path.resolve()} & {path.resolve() for path in campaign.sources}:
        cause = f"{out} is a folder, or would overwrite the code, its cases or one of their files."
        raise Refusal("qualify.bad_output", cause, "Name another file.")
    check_writable(out.parent)
    await campaign.check_runnable()

    trials, results, declared = [], [], campaign.declared
    for case in declared.cases:
        for number in range(1, declared.trials + 1):
            trial, stderr = await campaign.run(case, number)
            trials.append(trial)
            results.append(campaign.judge(case, trial, stderr))
            if on_trial is not None:
                on_trial(results[-1])
            if results[-1].failure:
                return None, results

    evidence = CodeEvidence(
        manifest=campaign.manifest,
        role="checker" if declared.of_a_checker else "transform",
        cases_digest=campaign.cases_digest,
        required_trials=declared.trials,
        runtime_environment_digest=sandbox.environment_digest(campaign.settings),
        environment=interpreter(campaign.settings).environment,
        operator_contract=client.settings.terms().model_dump(mode="json"),
        trials=tuple(trials),
    )
    admission = code_campaign.admit(evidence, key, now=datetime.now(UTC), lifetime=valid_for)
    write_bytes(evidence_path, evidence.to_bytes())
    write_bytes(out, admission.model_dump_json(indent=2).encode() + b"\n")
    return admission.payload, results


@dataclass(frozen=True)
class _Campaign:
    folder: Path
    archive: bytes
    manifest: Manifest
    cases: Path
    cases_digest: str
    declared: CodeCases
    settings: CodeSettings

    @classmethod
    def read(cls, folder: Path, cases: Path, settings: CodeSettings) -> Self:
        remedy = "Seal the code with `handfast seal FOLDER --out DIR`, and qualify DIR."
        manifest = read_json(Manifest, folder / MANIFEST_FILE, remedy)
        archive, written = read_bytes(folder / ARCHIVE_FILE, sandbox.MAX_ARCHIVE_BYTES, remedy), read_bytes(cases)
        return cls(folder, archive, manifest, cases, dig(written), parse_yaml(CodeCases, written, str(cases)), settings)

    @property
    def sources(self) -> list[Path]:
        return [self.folder / ARCHIVE_FILE, self.folder / MANIFEST_FILE, self.cases, *self._case_files]

    @property
    def _case_files(self) -> list[Path]:
        files = [file for case in self.declared.cases for file in (*case.files.values(), *case.outputs.values())]
        return [self.cases.parent / file.path for file in files]

    async def check_runnable(self) -> None:
        """Refuse before the first trial what would stop a later one."""
        for path in self._case_files:
            with explained(path, remedy=f"Correct it in {self.cases}. Paths start from that file's folder."):
                if not path.is_file():
                    raise OSError("there is no such file")
                path.open("rb").close()
        for case in self.declared.cases:
            if unknown := sorted(case.outputs.keys() - {output.name for output in self.manifest.outputs}):
                cause = f"{self.cases}, case {case.name}: the code declares no output {unknown[0]}."
                raise Refusal("file.invalid", cause, "Correct this and try again.")
        async with sandbox.unpacked(self.archive, self.manifest, self.settings):
            self._check_pins()

    def _check_pins(self) -> None:
        """Nothing is ever installed, so a lockfile says something only if the interpreter already meets it."""
        wanted = Path(self.manifest.lockfile_path)
        with ZipFile(BytesIO(self.archive)) as opened:
            lockfile = next(opened.read(name) for name in opened.namelist() if Path(name) == wanted)
        try:
            unmet = code_campaign.unmet_pins(lockfile.decode("utf-8-sig"), interpreter(self.settings).distributions)
        except UnicodeError:
            raise Refusal("file.encoding", f"{wanted} is not UTF-8 text.", "Save it so, and seal again.") from None
        if unmet:
            cause = f"The interpreter does not have what {wanted} pins: {', '.join(unmet[:8])}."
            raise Refusal("site.python", cause, "Install these in the environment that `code.python` names.")

    async def run(self, case: CodeCase, number: int) -> tuple[CodeTrial, str]:
        async with sandbox.unpacked(self.archive, self.manifest, self.settings) as unpacked:
            document, digests = await asyncio.to_thread(self._lay_out, case, unpacked.inputs)
            finished = await unpacked.run(json.dumps(document).encode())
            expected = {name: self.cases.parent / file.path for name, file in case.outputs.items()}
            trial = CodeTrial(
                case=case.name,
                trial=number,
                ok=finished.ok,
                summary=finished.summary,
                files=digests,
                expected_outputs={name: await asyncio.to_thread(_digest, path) for name, path in expected.items()},
                outputs={name: await asyncio.to_thread(_digest, path) for name, path in finished.outputs.items()},
                verification=finished.verification,
            )
        return trial, finished.detail

    def _lay_out(self, case: CodeCase, inputs: Path) -> tuple[dict[str, Any], dict[str, str]]:
        """`input.json` as a run would give it, and the digest of each file that it points at."""
        trial, now = str(10**8 + secrets.randbelow(9 * 10**8)), timestamp(datetime.now(UTC))
        document, digests = case.params_for(trial), {}
        for number, (name, file) in enumerate(case.files.items()):
            source, copy = self.cases.parent / file.path, inputs / str(number)
            with explained(source):
                shutil.copyfile(source, copy)
            digests[name] = _digest(copy)
            reference = artifact_ref(
                content_digest=digests[name],
                size_bytes=copy.stat().st_size,
                media_type=file.media_type or mimetypes.guess_type(source)[0] or "application/octet-stream",
                output_name=name,
                execution_id=f"qualification-{trial}",
                created_at=now,
                # A file that is not there to be checked stands for one that has been.
                verifier_receipt_digest=None if name in case.to_check else self.cases_digest,
            )
            document[name] = {"artifact_ref": reference, "local_path": str(copy)}
        for name, step in case.receipts.items():
            completion = json.dumps({"child": step, "answered_by": f"qualification-{trial}", "decided_at": now})
            (inputs / name).write_text(completion)
            digests[name] = dig(completion.encode())
            document[name] = {"receipt_digest": digests[name], "local_path": str(inputs / name)}
        return document, digests

    def judge(self, case: CodeCase, trial: CodeTrial, stderr: str) -> TrialResult:
        checker = self.declared.of_a_checker
        if failure := trial.why_it_fails(case, checker=checker):
            failure = f"{case.name}: {failure}"
            if last_words := [line.strip() for line in stderr.splitlines() if line.strip(" ^~")]:
                failure += f" Its stderr ends: {' | '.join(last_words[-_STDERR_LINES_SHOWN:])}"
        succeeded = trial.confirms if checker else trial.ok
        done = StepOutcome.VERIFIED if checker and not failure else StepOutcome.COMPLETED_UNVERIFIED
        contained = self.manifest.permissions.contained
        stopped = StepOutcome.HALTED_BEFORE_EFFECT if contained else StepOutcome.RECONCILIATION_REQUIRED
        return TrialResult(
            case=case.name,
            trial=trial.trial,
            expect="verified" if case.expect == "success" else "halted",
            run_id="",  # A trial of code is not in the log.
            outcome=done if succeeded else stopped,
            code=None if succeeded else "code.failed",
            rank=None,
            failure=failure,
            receipt=None,
        )


def _digest(path: Path) -> str:
    with explained(path), path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
