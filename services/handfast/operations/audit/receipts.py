"""Checking one receipt by its signature. Only the log shows whether its key had been retired: see `replay`."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from handfast.contracts.code.manifest import CodeTrust
from handfast.contracts.documents import load_json, validate
from handfast.contracts.encoding import PublicKey
from handfast.contracts.receipts.evidence import EvidenceReceipt
from handfast.contracts.receipts.parent import Receipt, Statement
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust
from handfast.operations.session import StrPath
from handfast.services.site.files import read_bytes, read_json


def verify(receipt: StrPath, trust: StrPath) -> Statement:
    """What a receipt says. Raises `Refusal` with the code `receipt.unproven` if it does not verify."""
    return read_json(Receipt, Path(receipt)).verify(read_json(Trust, Path(trust)))


def verify_evidence(
    receipt: StrPath, trust: StrPath | None = None, *, public_key: str | None = None
) -> EvidenceReceipt:
    """The same for OpenAdapt's evidence receipt: by its issuer's key, or else by trust.json or a code trust file."""
    held = read_json(EvidenceReceipt, Path(receipt))
    if public_key is not None:
        try:
            TypeAdapter(PublicKey).validate_python(public_key)
        except ValidationError:
            raise Refusal("usage", "The public key is not the base64 of 32 bytes.", "Copy it again.") from None
    elif trust is not None:
        public_key = _issuers(Path(trust)).get(held.issuer_key_id)
    held.verify(public_key)
    return held


def read_receipt(path: Path) -> Receipt | EvidenceReceipt:
    match None if path.is_dir() else load_json(read_bytes(path), str(path)):
        case {"schema_version": str(name)} as document if name.startswith("openadapt.process-evidence-receipt/"):
            return validate(EvidenceReceipt, document, str(path))
        case dict(document) if document.keys() & {"payloadType", "payload", "signatures"}:
            return validate(Receipt, document, str(path))
    raise Refusal("file.invalid", f"{path} is not a receipt.", "Name the receipt.json in a run's folder.")


def _issuers(path: Path) -> Mapping[str, str]:
    """The public keys that may sign an evidence receipt, by their ids."""
    document = load_json(read_bytes(path), str(path))
    if isinstance(document, dict) and "qualification" in document:
        keys = validate(Trust, document, str(path)).keys
        return {name: key.public_key for name, key in keys.items() if key.role == Role.RECEIPT}
    return validate(CodeTrust, document, str(path)).keys
