"""Handfast as a library. The names listed here are its whole public Python surface.

    async with api.connect("deploy.yaml") as session:
        status = await api.run(session, "referral", {"mrn": "00123"}, key="R-1001")

Whatever is refused before anything happens raises `Refusal`. A run that stops is a result, not an error.
"""

from typing import TYPE_CHECKING

from handfast.api._deferred import on_first_use

if TYPE_CHECKING:
    from handfast.console.serving import console
    from handfast.contracts.outcomes import Outcome, StepOutcome
    from handfast.contracts.qualification.leftovers import LeftBehind
    from handfast.contracts.receipts.parent import Statement
    from handfast.contracts.refusal import Reason, Refusal
    from handfast.contracts.trust import PublicHalf
    from handfast.events.audit.replay import Acknowledgement, Audit, Finding
    from handfast.events.views.notices import Notice
    from handfast.events.views.troubles import Trouble
    from handfast.gateway.serving import gateway
    from handfast.operations.audit.exports import disclose, export
    from handfast.operations.audit.receipts import verify, verify_evidence
    from handfast.operations.audit.replaying import replay
    from handfast.operations.authoring.admissions import AdmissionStatus, admissions
    from handfast.operations.authoring.certification import Certification, certify
    from handfast.operations.authoring.code import Sealed, seal
    from handfast.operations.authoring.learning import Learned, learn
    from handfast.operations.authoring.qualification import Qualification, TrialResult, qualify
    from handfast.operations.authoring.renewal import Renewal, renew
    from handfast.operations.authoring.specs import WrittenProcess, process_from_spec
    from handfast.operations.authoring.trying import Tried, try_again, try_save
    from handfast.operations.authoring.visualize import visualize, visualize_run
    from handfast.operations.authoring.writing import compose, process
    from handfast.operations.deployment.archiving.commands import Archival, HeldBack, archive
    from handfast.operations.deployment.backups.commands import Backup, Restoration, backup, restore
    from handfast.operations.deployment.doctor import Check, diagnose
    from handfast.operations.deployment.keys import (
        add_key,
        add_person,
        announce_keys,
        finish_rotation,
        import_signers,
        new_key,
        retire_key,
        rotate_key,
    )
    from handfast.operations.deployment.operating import acknowledge, erase, init, revoke, serve
    from handfast.operations.deployment.streams import create_streams
    from handfast.operations.deployment.topology import Layout, write_hosts
    from handfast.operations.people.bulk import cancel_all, reconcile_all
    from handfast.operations.people.decisions import approve, cancel, decline, evidence, files, reconcile
    from handfast.operations.people.evidence import Evidence, Input
    from handfast.operations.runs.continuing import resume
    from handfast.operations.runs.monitoring import watch
    from handfast.operations.runs.outages import Health, LiveService, Outage, health, outages
    from handfast.operations.runs.restores import restored, vouch
    from handfast.operations.runs.resuming import resume_all
    from handfast.operations.runs.running import DryRun, dry_run, run, submit, wait
    from handfast.operations.runs.searching import Work, search
    from handfast.operations.runs.selection import cancellable, closable, reconcilable, resumable
    from handfast.operations.runs.statuses import RunStatus, StepStatus, inbox, status, statuses
    from handfast.operations.session import Session, connect
    from handfast.operations.sharing import Sharing, share
    from handfast.operations.worklist.batches import Batch, batch, batch_results, batches
    from handfast.operations.worklist.intake import Upload
    from handfast.operations.worklist.pacing import Pace
    from handfast.operations.worklist.preview import Preview, preview_worklist
    from handfast.operations.worklist.reading import Reading
    from handfast.operations.worklist.results import RowResult, Worklist
    from handfast.operations.worklist.running import run_batch, run_worklist, submit_batch
else:
    __getattr__, __dir__ = on_first_use(__name__)

__all__ = [
    "Acknowledgement",
    "AdmissionStatus",
    "Archival",
    "Audit",
    "Backup",
    "Batch",
    "Certification",
    "Check",
    "DryRun",
    "Evidence",
    "Finding",
    "Health",
    "HeldBack",
    "Input",
    "Layout",
    "Learned",
    "LeftBehind",
    "LiveService",
    "Notice",
    "Outage",
    "Outcome",
    "Pace",
    "Preview",
    "PublicHalf",
    "Qualification",
    "Reading",
    "Reason",
    "Refusal",
    "Renewal",
    "Restoration",
    "RowResult",
    "RunStatus",
    "Sealed",
    "Session",
    "Sharing",
    "Statement",
    "StepOutcome",
    "StepStatus",
    "TrialResult",
    "Tried",
    "Trouble",
    "Upload",
    "Work",
    "Worklist",
    "WrittenProcess",
    "acknowledge",
    "add_key",
    "add_person",
    "admissions",
    "announce_keys",
    "approve",
    "archive",
    "backup",
    "batch",
    "batch_results",
    "batches",
    "cancel",
    "cancel_all",
    "cancellable",
    "certify",
    "closable",
    "compose",
    "connect",
    "console",
    "create_streams",
    "decline",
    "diagnose",
    "disclose",
    "dry_run",
    "erase",
    "evidence",
    "export",
    "files",
    "finish_rotation",
    "gateway",
    "health",
    "import_signers",
    "inbox",
    "init",
    "learn",
    "new_key",
    "outages",
    "preview_worklist",
    "process",
    "process_from_spec",
    "qualify",
    "reconcilable",
    "reconcile",
    "reconcile_all",
    "renew",
    "replay",
    "restore",
    "restored",
    "resumable",
    "resume",
    "resume_all",
    "retire_key",
    "revoke",
    "rotate_key",
    "run",
    "run_batch",
    "run_worklist",
    "seal",
    "search",
    "serve",
    "share",
    "status",
    "statuses",
    "submit",
    "submit_batch",
    "try_again",
    "try_save",
    "verify",
    "verify_evidence",
    "visualize",
    "visualize_run",
    "vouch",
    "wait",
    "watch",
    "write_hosts",
]
