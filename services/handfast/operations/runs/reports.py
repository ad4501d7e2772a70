"""A run's folder: its receipt, and the parent's report in OpenAdapt's shape."""

from pathlib import Path
from typing import Any

import orjson

from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.receipts.parent import Receipt
from handfast.events.run.state import Run
from handfast.services.site.files import write_bytes

RECEIPT_FILE = "receipt.json"
EVIDENCE_FILE = "process-evidence-receipt.json"


def receipt_file(receipt: Receipt) -> bytes:
    return receipt.model_dump_json(indent=2).encode() + b"\n"


def write_run_folder(run: Run, folder: Path) -> None:
    if run.receipt is not None:
        write_bytes(folder / RECEIPT_FILE, receipt_file(run.receipt.body.receipt))
    if run.receipt is not None and run.receipt.body.evidence is not None:
        write_bytes(folder / EVIDENCE_FILE, run.receipt.body.evidence.model_dump_json(indent=2).encode() + b"\n")
    if run.ended:
        report = orjson.dumps(parent_report(run), option=orjson.OPT_INDENT_2)
        write_bytes(folder / f"{run.plan.parent.kind}-report.json", report)


def parent_report(run: Run) -> dict[str, Any]:
    assert run.statement is not None
    receipt = run.statement.predicate
    # The worst stop names the run, as it decides its outcome.
    worst_first = (
        StepOutcome.RECONCILIATION_REQUIRED,
        StepOutcome.HALTED_BEFORE_EFFECT,
        StepOutcome.NOT_STARTED,
    )
    stopped = next((step for kind in worst_first for step in run.steps.values() if step.outcome == kind), None)
    reason = (stopped.ending.reason if stopped and stopped.ending else None) or (stopped and run.stopping)
    started = [
        child
        for child in receipt.children
        if any(step.was_permitted or step.answer or step.inherited for step in run.steps_of(child.name))
        and child.outcome != StepOutcome.SKIPPED
        and not (child.code or "").startswith("admission.")
    ]
    admitted = run.plan.parent.kind != "composition"  # A composition's report has no schema, and pins nothing.
    pins = {"admission_id", "workflow_version_id", "bundle_content_digest"} if admitted else set()
    return {
        **({"schema_version": receipt.parent_schema} if admitted else {}),
        "name": run.plan.parent.name,
        "outcome": receipt.outcome,
        "success": receipt.outcome == Outcome.VERIFIED,
        "halted_at": stopped.name if stopped else None,
        "reason": reason.cause if reason else "",
        "model_calls": receipt.model_calls,
        "handoffs": {f"{item.source}->{item.target}": "<bound>" for item in receipt.handoffs if item.delivered},
        "children": [
            {
                "child": child.name,
                **child.model_dump(include=pins),
                "outcome": "HALTED" if child.outcome == StepOutcome.HALTED_BEFORE_EFFECT else child.outcome,
                "success": child.outcome == StepOutcome.VERIFIED,
                "model_calls": child.model_calls,
                "halt_class": None,
                "report_path": None,
                "effect_fact_names": sorted({fact for step in run.steps_of(child.name) for fact in step.facts}),
            }
            for child in started
        ],
    }
