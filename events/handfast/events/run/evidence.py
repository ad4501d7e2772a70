"""OpenAdapt's evidence receipt, projected from an ended version 1 run."""

from typing import Literal

from handfast.contracts.admission import timestamp
from handfast.contracts.code.manifest import dig
from handfast.contracts.outcomes import Outcome, StepOutcome
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.receipts.evidence import Evidence, EvidenceOutcome
from handfast.events.run.state import Run
from handfast.events.run.steps import Step


def project_evidence(run: Run, key_id: str) -> Evidence | None:
    """None for a parent that is not of version 1, and for a run that OpenAdapt's outcomes would misstate."""
    parent, package = run.plan.parent, run.plan.package_digest
    if not isinstance(parent, ProcessContractV1) or package is None or run.statement is None:
        return None
    receipt, steps = run.statement.predicate, run.steps.values()
    reached = [step for step in steps if step.outcome not in (StepOutcome.NOT_STARTED, StepOutcome.SKIPPED)]
    if receipt.outcome == Outcome.VERIFIED and (not reached or any(step.accepted_earlier for step in steps)):
        return None
    tier: Literal[0, 1, 2] = min(map(_tier, reached), default=0)
    last = next(event for event in reversed(run.events) if event.digest == receipt.events[-1])
    # Files are named by their tags: a plain digest would let anyone test a guess at a file's content.
    files = {f"{step.name}.{name}": sealed.tag for step in steps for name, sealed in step.files.items()}
    edges = [edge.model_dump() for edge in parent.artifact_edges]
    return Evidence(
        receipt_id=f"receipt-{run.id}",
        process_execution_id=f"process-{run.id}",
        process_digest=package,
        app_package_digest=package,
        environment_id="environment-handfast",
        runner_id="runner-handfast",
        outcome=_outcome(run, receipt.outcome, tier),
        oracle_tier=tier,
        delivery_uncertain=receipt.outcome == Outcome.RECONCILIATION_REQUIRED,
        model_used=receipt.model_calls != 0,
        external_network_used=False,  # It speaks only of code, and code with a network is never run.
        child_receipt_digests=tuple({_child_receipt(run.steps_of(child)) for child in run.plan.steps}),
        human_receipt_digests=tuple(
            f"sha256:{step.answer.digest}"
            for step in steps
            if step.lifecycle.is_task and step.answer and (step.inherited or step.answer.seq <= last.seq)
        ),
        artifact_graph_digest=dig({"artifacts": files, "edges": edges}),
        evidence_root_digest=f"sha256:{receipt.events[-1]}",
        issued_at=timestamp(last.time),
        issuer_key_id=key_id,
    )


def _child_receipt(steps: list[Step]) -> str:
    return dig({"items": list(map(_step_receipt, steps))}) if steps[0].position else _step_receipt(steps[0])


def _step_receipt(step: Step) -> str:
    """The signed event that ended the step. A step that none ended is named with its outcome."""
    assert step.ending is not None
    return f"sha256:{step.ending.digest}" if step.ending.digest else dig({"child": step.name, "outcome": step.outcome})


def _tier(step: Step) -> Literal[0, 1, 2]:
    if step.outcome != StepOutcome.VERIFIED:
        return 0
    return 1 if step.interface.rank == 2 else 2


def _outcome(run: Run, outcome: Outcome, tier: int) -> EvidenceOutcome:
    match outcome:
        case Outcome.RECONCILIATION_REQUIRED:
            return "reconciliation_required"
        case Outcome.HALTED:
            codes = [step.ending.reason.code for step in run.steps.values() if step.ending and step.ending.reason]
            return "rejected_policy" if "approval.declined" in codes else "halted_before_effect"
    return "verified" if outcome == Outcome.VERIFIED and tier >= 2 else "failed_platform"
