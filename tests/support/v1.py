"""Version 1 processes built by hand: code that is sealed and admitted without a campaign, tasks, and edges."""

import io
import json
import sys
import textwrap
import uuid
import zipfile
from datetime import UTC, datetime, timedelta

from handfast.contracts.admission import signer_id, timestamp
from handfast.contracts.code.manifest import CodeAdmission, CodeAdmissionPayload, Manifest, dig
from handfast.operations.authoring.specs import process_from_spec
from handfast.services import sandbox as sealed
from handfast.services.site.config import Config
from handfast.services.site.keyring import read_key

PREAMBLE = """
import hashlib, json, os, pathlib, sys, time
given = json.load(open(os.environ["OPENADAPT_PROCESS_INPUT"]))
out = pathlib.Path(os.environ["OPENADAPT_PROCESS_OUTPUT"])

def digest(name):
    with open(given[name]["local_path"], "rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()

def confirm(files=(), answers=()):
    said = {"outcome": "verified", "oracle_tier": 2, "artifact_digests": files, "child_receipt_digests": answers}
    (out / "verification.json").write_text(json.dumps(said))
"""
BUILD = '(out / "claim.txt").write_text("claim for " + given["patient"])'
CHECK = 'confirm([digest("verify_build_claim")])'


def code(deployment, name, source, *, role="transform", signer=None, **permissions) -> dict:
    """Write a sealed step into `<name>/`, and return its entry in a spec. A transform makes `claim`."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("main.py", PREAMBLE + textwrap.dedent(source))
        files.writestr("requirements.lock", "")
    limits = {"timeout_seconds": 60, "memory_limit_mb": 256, "output_limit_bytes": 65536}
    manifest = Manifest.model_validate(
        {name: dig(b"") for name in Manifest.model_fields if name.endswith("_digest")}
        | {
            "capability_id": f"capability-{name}",
            "capability_version_id": f"version-1-{name}",
            "runtime_version": "{}.{}".format(*sys.version_info),
            "source_archive_digest": dig(archive.getvalue()),
            "lockfile_path": "requirements.lock",
            "entrypoint": ["main.py"],
            "outputs": [{"name": "claim", "relative_path": "claim.txt", "media_type": "text/plain"}]
            * (role == "transform"),
            "permissions": {"isolation_profile": "os_sandbox"} | limits | permissions,
        }
    )
    key, now = read_key(deployment.data_dir / "keys/qualifier.pem"), datetime.now(UTC)
    payload = CodeAdmissionPayload(
        **manifest.bound,
        **dict.fromkeys(["tenant_id", "issuer_workflow", "issuer_ref"], "test-only"),
        admission_id=f"admission-{uuid.uuid4().hex}",
        runtime_environment_digest=sealed.environment_digest(Config.load(deployment.config).settings.code),
        operator_contract_digest=dig(b""),
        issuer_key_id=signer_id(key.public_key),
        issued_at=timestamp(now),
        not_before=timestamp(now),
        expires_at=timestamp(now + timedelta(days=1)),
    )
    deployment.write(f"{name}/manifest.json", manifest.model_dump_json())
    deployment.write(f"{name}/admission.json", CodeAdmission.sign(payload, signer or key).model_dump_json())
    (deployment.folder / name / "source.zip").write_bytes(archive.getvalue())
    pointers = {"manifest": "manifest.json", "admission": "admission.json", "source_archive": "source.zip"}
    return {"name": name, "role": role} | {field: f"{name}/{file}" for field, file in pointers.items()}


def task(name, kind="review", **changes) -> dict:
    fields = {"substrate": "browser", "risk_class": "read_only", "required_authn": "local_session"}
    return {"name": name, "task_kind": kind} | fields | changes


def edge(to, name="document") -> dict:
    return {"from_child": "build", "from_output": "claim", "to_child": to, "to_input": name, "verifier_child": "check"}


def process(deployment, out="claims", schema="openadapt", **spec):
    document = {"schema_version": f"{schema}.process-contract/v1", "name": out, "inputs": ["patient"]} | spec
    return process_from_spec(deployment.write("spec.json", json.dumps(document)), deployment.folder / out).path.parent


def reviewed_claim(deployment, build=BUILD, check=CHECK, signer=None, **permissions):
    """`build` makes a file, `check` confirms it, and a person reviews it. It takes the parameter `patient`."""
    return process(
        deployment,
        code_children=[
            code(deployment, "build", build, signer=signer, **permissions),
            code(deployment, "check", check, role="verifier", **permissions),
        ],
        human_children=[task("review")],
        artifact_edges=[edge("review")],
    )
