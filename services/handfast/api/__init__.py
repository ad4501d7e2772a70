"""Handfast as a library. The names listed here are its whole public Python surface.

    async with api.connect("deploy.yaml") as session:
        status = await api.run(session, "referral", {"mrn": "00123"}, key="R-1001")

Whatever is refused before anything happens raises `Refusal`. A run that stops is a result, not an error.
"""

from handfast.api.audit import export, replay, verify
from handfast.api.authoring import process
from handfast.api.doctor import Check, diagnose
from handfast.api.keys import add_key, add_person, finish_rotation, import_signers, new_key, retire_key, rotate_key
from handfast.api.operations import erase, init, restored, revoke, serve
from handfast.api.people import Evidence, Input, approve, cancel, decline, evidence, reconcile
from handfast.api.qualification import Qualification, TrialResult, qualify
from handfast.api.runs import DryRun, dry_run, resume, run, submit, wait
from handfast.api.session import Session, connect
from handfast.api.statuses import RunStatus, StepStatus, status, statuses
from handfast.api.streams import create_streams
from handfast.api.topology import Layout, write_hosts
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.receipt import Statement
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import PublicHalf
from handfast.events.replay import Audit, Finding

__all__ = [
    "Audit",
    "Check",
    "DryRun",
    "Evidence",
    "Finding",
    "Input",
    "Layout",
    "Outcome",
    "PublicHalf",
    "Qualification",
    "Reason",
    "Refusal",
    "RunStatus",
    "Session",
    "Statement",
    "StepOutcome",
    "StepStatus",
    "TrialResult",
    "add_key",
    "add_person",
    "approve",
    "cancel",
    "connect",
    "create_streams",
    "decline",
    "diagnose",
    "dry_run",
    "erase",
    "evidence",
    "export",
    "finish_rotation",
    "import_signers",
    "init",
    "new_key",
    "process",
    "qualify",
    "reconcile",
    "replay",
    "restored",
    "resume",
    "retire_key",
    "revoke",
    "rotate_key",
    "run",
    "serve",
    "status",
    "statuses",
    "submit",
    "verify",
    "wait",
    "write_hosts",
]
