"""From a parent's folder to the plan that is logged."""

from pathlib import Path

from handfast.contracts.admission import Admission
from handfast.contracts.plan import Plan, PlannedStep
from handfast.contracts.process import ProcessContract
from handfast.contracts.refusal import Refusal
from handfast.services.runtime.bundles import CAPABILITY_FILE, Bundle
from handfast.services.runtime.config import Settings
from handfast.services.runtime.files import read_json

PROCESS_FILE = "process-contract.json"


def plan_for(settings: Settings, folder: Path) -> Plan:
    """The plan that this deployment would run."""
    return load_plan(folder, with_paths=not settings.production)


def load_plan(folder: Path, *, with_paths: bool) -> Plan:
    """Admissions are read here, and judged only as each step starts."""
    folder = (folder.parent if folder.name == PROCESS_FILE else folder).resolve()
    if (folder / CAPABILITY_FILE).exists() and not (folder / PROCESS_FILE).exists():
        cause = f"{folder} is a capability bundle, not a parent."
        raise Refusal("parent.not_found", cause, "Join it to another with `handfast process`, and run that.")
    parent = read_json(ProcessContract, folder / PROCESS_FILE, "Name a folder that `handfast process` wrote.")
    steps = {
        child.name: planned_step(
            Bundle.read((folder / child.bundle).resolve()),
            read_json(Admission, folder / child.envelope),
            with_paths=with_paths,
        )
        for child in parent.children
    }
    # A changed bundle halts its own step, with a receipt, so only the pinned ones are held to the handoffs.
    pinned = {
        child.name: steps[child.name].interface
        for child in parent.children
        if steps[child.name].bundle_digest == child.bundle_content_digest
    }
    if problems := list(parent.graph.handoff_problems(pinned)):
        raise refused_parent(problems).at(folder / PROCESS_FILE)
    return Plan(parent=parent, steps=steps, parent_path=str(folder) if with_paths else None)


def planned_step(bundle: Bundle, admission: Admission | None, *, with_paths: bool) -> PlannedStep:
    return PlannedStep(
        interface=bundle.capability.interface,
        bundle_digest=bundle.digest,
        admission=admission,
        bundle_path=str(bundle.folder.resolve()) if with_paths else None,
    )


def refused_parent(problems: list[str]) -> Refusal:
    listed = "".join(f"\n - {problem.rstrip('.')}." for problem in dict.fromkeys(problems))
    return Refusal("parent.invalid", f"The parent is not sound:{listed}", "Correct this and try again.")
