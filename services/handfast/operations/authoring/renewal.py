"""Runs again the campaign of each admission that is near its end, and points its parents at the new one."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from handfast.contracts.admission import MAX_LIFETIME, Admission, LiveAdmission
from handfast.contracts.code.manifest import CodeAdmission, Manifest
from handfast.contracts.documents import load_json
from handfast.contracts.encoding import Model
from handfast.contracts.qualification.leftovers import LeftBehind
from handfast.contracts.refusal import Refusal
from handfast.operations.authoring.admissions import MAX_EVIDENCE_BYTES, evidence_beside
from handfast.operations.authoring.code import MANIFEST_FILE
from handfast.operations.authoring.qualification import check_lifetime, injection_writes, qualify
from handfast.operations.authoring.survey import Survey
from handfast.operations.plans.loading import revoked_by_variable
from handfast.operations.session import Client, Session, StrPath
from handfast.services.sandbox.trust import code_trust
from handfast.services.site import locks
from handfast.services.site.files import read_bytes, read_json, write_bytes

_BY_HAND = "If it was changed on purpose, run `handfast qualify` with --update."


class Renewal(Model):
    path: str  # Of the admission, or of a parent that cannot be kept up to date.
    result: Literal["renewed", "due", "revoked", "failed"]  # `due`: in a dry run.
    expires_at: datetime | None = None  # Of what the file holds now.
    parents: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    left_behind: tuple[LeftBehind, ...] = ()


async def renew(
    session: Session,
    folders: Iterable[StrPath] = (),
    *,
    within: timedelta = timedelta(days=7),
    valid_for: timedelta = MAX_LIFETIME,
    inject: bool = False,
    revoked_in: Session | None = None,
    dry_run: bool = False,
    on_result: Callable[[Renewal], None] | None = None,
) -> list[Renewal]:
    """Renew the admissions in these folders, or else around `deploy.yaml`, that end `within` this time.

    It makes real saves. Only the same bundle is admitted again, on the same cases. `inject` agrees to the bad saves
    of those that were qualified with them. `revoked_in` is the deployment that runs them, if that is another.
    """
    client = Client.of(session)
    check_lifetime(valid_for)
    if client.settings.production:
        raise Refusal("site.not_admitted", "A production site runs no trials.", "Name a staging site's --config.")
    withdrawn = revoked_by_variable()
    for each in filter(None, (session, revoked_in)):
        async with Client.of(each).open_log() as host:
            withdrawn.update(host.node.ledger.withdrawn)
    if (alone := locks.try_lock(client.settings.data_dir / "renew.lock")) is None:
        raise Refusal("renew.running", "Another `handfast renew` is running here.", "Let it finish.")
    results: list[Renewal] = []

    def tell(result: Renewal) -> None:
        results.append(result)
        if on_result is not None:
            on_result(result)

    with alone:
        survey = Survey(map(Path, list(folders) or [client.config.path.parent]))
        if not survey.admissions:  # A timer that looks in the wrong place must not seem to work.
            raise Refusal(
                "renew.none_found", "There is no admission to look after.", "Name the folder that holds them."
            )
        for folder, why in survey.broken.items():
            tell(Renewal(path=str(folder), result="failed", problems=(why,)))
        for due in sorted((_Due(client, survey, name) for name in survey.admissions), key=lambda due: due.expires_at):
            if due.is_in_use and due.expires_at - datetime.now(UTC) <= within:
                tell(await due.renew(withdrawn, valid_for, inject=inject, dry_run=dry_run))
    return results


class _Due:
    def __init__(self, client: Client, survey: Survey, admission_id: str) -> None:
        self._client, self._survey, self._id = client, survey, admission_id
        self._admission, self._parents = survey.admissions[admission_id], survey.parents[admission_id]
        # The original first, which has its evidence beside it.
        self._files = sorted(
            survey.files[admission_id],
            key=lambda file: (survey.is_in_a_parent(file), not evidence_beside(file).exists()),
        )
        self.expires_at = datetime.fromisoformat(self._admission.payload.expires_at)
        self.is_in_use = bool(self._parents) or not survey.is_in_a_parent(self._files[0])

    async def renew(self, withdrawn: set[str], valid_for: timedelta, *, inject: bool, dry_run: bool) -> Renewal:
        admission, out = self._admission, self._files[0]
        before = Renewal(
            path=str(out), result="due", expires_at=self.expires_at, parents=tuple(map(str, self._parents))
        )
        if self._id in withdrawn:
            return before.model_copy(update={"result": "revoked"})
        try:
            if isinstance(admission, Admission):
                bundle, cases, injects = self._of_capability(admission, withdrawn, inject=inject)
            else:
                (bundle, cases), injects = self._of_code(admission, withdrawn), False
            if dry_run:
                return before
            pinning = self._parents if isinstance(admission, Admission) else ()
            done = await qualify(self._client, bundle, cases, out, valid_for=valid_for, inject=injects, update=pinning)
            for file in self._files[1:] if done.admission_id else ():
                if not pinning or not self._survey.is_in_a_parent(file):  # A parent that pins has been given its own.
                    self._replace(file)
        except Refusal as refusal:
            return before.model_copy(update={"result": "failed", "problems": (str(refusal),)})
        after = {"result": "renewed", "expires_at": done.expires_at} if done.admission_id else {"result": "failed"}
        return before.model_copy(update={**after, "problems": done.refused_because, "left_behind": done.left_behind})

    def _of_capability(self, admission: Admission, withdrawn: set[str], *, inject: bool) -> tuple[Path, Path, bool]:
        """A file that anyone could have written must not earn a signature."""
        payload, signers = admission.payload, self._client.keys.trust().qualification
        LiveAdmission(
            admission, signers=signers, now=datetime.fromisoformat(payload.issued_at), withdrawn=withdrawn, expected={}
        )
        faults = {name for name in payload.campaign.failure_taxonomy if name.startswith("injected_")}
        injects = bool(faults - {"injected_skipped"})  # That one is also how a posted read is tried.
        bundle = self._found("bundle", payload.bundle_content_digest)
        if injects and not inject and injection_writes(bundle):
            cause = "It was qualified with --inject, which writes wrong records, and is not renewed with less."
            raise Refusal("qualify.unconfirmed", cause, "On a staging system, add --yes.")
        return bundle, self._found("cases file", payload.campaign.contract_sha256), injects

    def _of_code(self, admission: CodeAdmission, withdrawn: set[str]) -> tuple[Path, Path]:
        payload, known = admission.payload, code_trust(self._client.settings.code, self._client.keys.trust())
        folder, evidence = self._found("sealed code", payload.manifest_digest), evidence_beside(self._files[0])
        admission.check(
            read_json(Manifest, folder / MANIFEST_FILE),
            public_key=known.keys.get(payload.issuer_key_id),
            now=datetime.fromisoformat(payload.not_before),
            withdrawn=withdrawn.union(known.revoked_admission_ids),
        )
        match load_json(read_bytes(evidence, MAX_EVIDENCE_BYTES, _BY_HAND), str(evidence)):
            case {"cases_digest": str(digest)}:
                return folder, self._found("cases file", digest)
        raise Refusal("file.invalid", f"{evidence} names no cases.", _BY_HAND)

    def _found(self, what: str, digest: str) -> Path:
        if (path := self._survey.with_digest(digest)) is None:
            raise Refusal("renew.changed", f"No {what} here has the digest that it was qualified with.", _BY_HAND)
        return path

    def _replace(self, file: Path) -> None:
        write_bytes(file, read_bytes(self._files[0]))
        if evidence_beside(file).exists():
            write_bytes(evidence_beside(file), read_bytes(evidence_beside(self._files[0]), MAX_EVIDENCE_BYTES))
