"""Handfast as a library. The names listed here are its whole public Python surface.

    async with api.connect("deploy.yaml") as session:
        status = await api.run(session, "referral", {"mrn": "00123"}, key="R-1001")

Whatever is refused before anything happens raises `Refusal`. A run that stops is a result, not an error.
"""

from handfast.api.audit import export, replay, verify
from handfast.api.authoring import process
from handfast.api.operations import erase, init, restored, revoke, serve
from handfast.api.people import Evidence, Input, approve, cancel, decline, evidence, reconcile
from handfast.api.qualification import Qualification, TrialResult, qualify
from handfast.api.runs import DryRun, dry_run, resume, run, submit, wait
from handfast.api.session import Session, connect
from handfast.api.statuses import RunStatus, StepStatus, status, statuses
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.receipt import Statement
from handfast.contracts.refusal import Reason, Refusal
from handfast.events.replay import Audit, Finding

__all__ = [
    "Audit",
    "DryRun",
    "Evidence",
    "Finding",
    "Input",
    "Outcome",
    "Qualification",
    "Reason",
    "Refusal",
    "RunStatus",
    "Session",
    "Statement",
    "StepOutcome",
    "StepStatus",
    "TrialResult",
    "approve",
    "cancel",
    "connect",
    "decline",
    "dry_run",
    "erase",
    "evidence",
    "export",
    "init",
    "process",
    "qualify",
    "reconcile",
    "replay",
    "restored",
    "resume",
    "revoke",
    "run",
    "serve",
    "status",
    "statuses",
    "submit",
    "verify",
    "wait",
]
