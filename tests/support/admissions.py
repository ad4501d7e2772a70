"""Admissions signed without a campaign, for tests that are not about qualification."""

import uuid
from datetime import UTC, datetime, timedelta

from handfast.contracts.admission import Admission, AdmissionPayload, signer_id, timestamp
from handfast.contracts.trust import DEVELOPMENT_WORKFLOW, QUALIFY_REF_PREFIX


def sign_admission(bundle_digest, key, *, starts=None, lasts=timedelta(days=1), workflow=DEVELOPMENT_WORKFLOW):
    starts = starts or datetime.now(UTC)
    fields = AdmissionPayload.model_fields
    payload = {name: str(uuid.uuid4()) for name in fields if name.endswith("_id")}
    payload |= {name: bundle_digest for name in fields if name.endswith(("_sha256", "_digest"))}
    payload |= {
        "campaign": {
            **{f"{name}_sha256": bundle_digest for name in ("artifact", "contract", "outcomes", "oracle_contract")},
            "oracle_id": "test",
            "tasks": [{"task": "save", "condition": "normal", "required_trials": 3, "observed_trials": 3}],
            "failure_taxonomy": ["over_halt", "silent_incorrect_success"],
        },
        "issuer": {"key_id": signer_id(key.public_key), "workflow": workflow, "ref": QUALIFY_REF_PREFIX + "test"},
        "issued_at": timestamp(starts),
        "not_before": timestamp(starts),
        "expires_at": timestamp(starts + lasts),
    }
    return Admission.sign(AdmissionPayload.model_validate(payload), key)
