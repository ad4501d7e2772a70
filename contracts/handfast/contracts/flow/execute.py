"""The documents of OpenAdapt's Execute API."""

from collections.abc import Mapping
from typing import Any

from pydantic import StrictBool

from handfast.contracts.code.manifest import Oid
from handfast.contracts.flow.capability import ExecuteAction
from handfast.contracts.flow.workflow import Partial
from handfast.contracts.receipts.evidence import EvidenceOutcome

_BINDING = ("qualification_id", "workflow_version", "workflow_digest", "environment_id")


def request_for(
    action: ExecuteAction, digest: str, params: Mapping[str, str], *, environment_id: str, actor_id: str
) -> dict[str, Any]:
    return {
        "schema_version": "openadapt.execute-request/v1",
        "qualification_id": action.admission_id,
        "workflow_version": action.workflow_version_id,
        "workflow_digest": f"sha256:{digest}",
        "environment_id": environment_id,
        "parameters": params,
        "idempotency_key": action.idempotency_key,
        "authorization_context": {"actor_id": actor_id, "authorization_reference": action.idempotency_key},
        "effect_strength_schema_version": "1",
        "minimum_effect_strength": "independent_system_of_record",
    }


class Accepted(Partial):
    execution_id: Oid


class Status(Accepted):
    state: str
    terminal_outcome: EvidenceOutcome | None = None
    evidence_receipt_id: Oid | None = None


class _Contracts(Partial):
    model_used: StrictBool


class ExecuteReceipt(Accepted):
    receipt_id: Oid
    outcome: EvidenceOutcome
    qualification_id: str
    workflow_version: str
    workflow_digest: str
    environment_id: str
    contracts: _Contracts

    def answers(self, request: Mapping[str, Any], status: Status) -> bool:
        ended = (status.execution_id, status.evidence_receipt_id, status.terminal_outcome)
        same_work = all(getattr(self, name) == request[name] for name in _BINDING)
        return same_work and (self.execution_id, self.receipt_id, self.outcome) == ended

    @property
    def model_calls(self) -> int | None:
        """The receipt says only whether a model was used, so a count above 0 is unknown."""
        return None if self.contracts.model_used else 0
