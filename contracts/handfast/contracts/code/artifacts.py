"""`openadapt.artifact-ref/v1`: how a file is described to the code or the person that is given it."""

from typing import Any


def artifact_ref(
    *,
    content_digest: str,
    size_bytes: int,
    media_type: str,
    output_name: str,
    execution_id: str,
    created_at: str,
    verifier_receipt_digest: str | None = None,
    storage_boundary: str = "local_protected",
    data_classification: str = "regulated",
) -> dict[str, Any]:
    """The file is `pending` until there is a receipt of its checker to name."""
    return {
        "schema_version": "openadapt.artifact-ref/v1",
        "artifact_id": "artifact-" + content_digest.removeprefix("sha256:"),
        "content_digest": content_digest,
        "size_bytes": size_bytes,
        "media_type": media_type,
        "logical_name": output_name,
        "producer_execution_id": execution_id,
        "producer_output_name": output_name,
        "storage_boundary": storage_boundary,
        "data_classification": data_classification,
        "verification_state": "verified" if verifier_receipt_digest else "pending",
        "verifier_receipt_digest": verifier_receipt_digest,
        "metadata_digest": None,
        "created_at": created_at,
    }
