"""Lists admissions, with whether each still holds."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from handfast.contracts.admission import Admission, LiveAdmission
from handfast.contracts.encoding import Model, sha256
from handfast.contracts.refusal import Refusal
from handfast.events.run.ledger import Ledger
from handfast.operations.authoring.survey import files_under
from handfast.operations.session import Client, Session, StrPath
from handfast.services.site.files import explained, read_bytes, read_json

MAX_EVIDENCE_BYTES = 256 << 20


class AdmissionStatus(Model):
    admission_id: str
    path: str
    capability: str
    bundle_content_digest: str
    expires_at: datetime
    revoked: bool
    state: str  # `live`, or the end of the code with which a step would halt, such as `expired`.
    evidence: Literal["matches", "differs", "absent"]


def evidence_beside(admission: Path) -> Path:
    return admission.with_suffix(".evidence.json")


async def admissions(session: Session, paths: Iterable[StrPath] = ()) -> list[AdmissionStatus]:
    """The admissions in these files and folders, or else around `deploy.yaml`. The first to expire comes first."""
    client = Client.of(session)
    found = dict(item for path in list(paths) or [client.config.path.parent] for item in _find(Path(path)))
    async with client.open_log() as host:
        statuses = [_status(path, admission, host.node.ledger) for path, admission in found.items()]
    return sorted(statuses, key=lambda status: (status.expires_at, status.path))


def _find(path: Path) -> Iterator[tuple[Path, Admission]]:
    with explained(path):
        if not path.is_dir():
            yield path, read_json(Admission, path)
            return
    for file in files_under(path):
        with suppress(Refusal):  # Most JSON files are something else.
            if file.suffix == ".json":
                yield file, read_json(Admission, file)


def _status(path: Path, admission: Admission, ledger: Ledger) -> AdmissionStatus:
    payload, state, now = admission.payload, "live", datetime.now(UTC)
    try:
        LiveAdmission(admission, signers=ledger.trust.qualification, now=now, withdrawn=ledger.withdrawn, expected={})
    except Refusal as refusal:
        state = refusal.code.removeprefix("admission.")
    evidence: Literal["matches", "differs", "absent"] = "absent"
    with suppress(Refusal):
        digest = sha256(read_bytes(evidence_beside(path), MAX_EVIDENCE_BYTES))
        evidence = "matches" if digest == payload.campaign.artifact_sha256 else "differs"
    revoked = payload.admission_id in ledger.withdrawn
    return AdmissionStatus(
        admission_id=payload.admission_id,
        path=str(path),
        capability=payload.campaign.tasks[0].task,
        bundle_content_digest=payload.bundle_content_digest,
        expires_at=datetime.fromisoformat(payload.expires_at),
        revoked=revoked,
        state="revoked" if revoked else state,
        evidence=evidence,
    )
