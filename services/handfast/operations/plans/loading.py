"""From a parent's folder to the plan that is logged."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from handfast.contracts.admission import Admission
from handfast.contracts.documents import Place, parse_json, where
from handfast.contracts.process.composition import Composition
from handfast.contracts.process.mistakes import mistakes
from handfast.contracts.process.plan import Plan, PlannedStep, Trial
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.operations.plans import v1
from handfast.services.site.acceptance import system_for
from handfast.services.site.bundles import COMPOSITION_FILE, PROCESS_FILE, Bundle
from handfast.services.site.config import Settings
from handfast.services.site.files import explained, read_bytes, read_json

REVOKED_VARIABLE = "OPENADAPT_REVOKED_ADMISSION_IDS"
_PLANS_KEPT = 64

# The files are read for every run. What is worked out from a plan, such as its digests, is kept while it is the same.
_sound_plans: dict[Path, Plan] = {}


class Spec(NamedTuple):
    name: str
    lines: Mapping[Place, int]


def plan_for(settings: Settings, folder: Path) -> Plan:
    """The plan that this deployment would run."""
    plan = load_plan(folder, with_paths=not settings.production, settings=settings)
    check_not_revoked(plan)
    return plan


def check_not_revoked(plan: Plan) -> None:
    for name, step in plan.steps.items():
        if step.admission_id and step.admission_id.lower() in revoked_by_variable():
            cause = f"The admission of {name} is listed in {REVOKED_VARIABLE}."
            raise Refusal("admission.revoked", cause, "Withdraw it everywhere with `handfast revoke`, and renew it.")


def revoked_by_variable() -> set[str]:
    """OpenAdapt's way to revoke. It can only forbid, so it is safe to heed."""
    return {item.strip().lower() for item in os.environ.get(REVOKED_VARIABLE, "").split(",")}


def load_plan(folder: Path, *, with_paths: bool, settings: Settings | None = None) -> Plan:
    """Admissions are read here, and judged only as each step starts."""
    return read_parent(folder, with_paths=with_paths, settings=settings)[0]


def read_parent(
    folder: Path, *, with_paths: bool, settings: Settings | None, spec: Spec | None = None
) -> tuple[Plan, dict[str, Bundle]]:
    """With the `spec` that it was written from, a mistake is blamed on its line there."""
    if (path := parent_file(folder)) is None:
        if not folder.exists():
            raise Refusal("parent.not_found", f"There is no folder {folder}.", "Name the parent's folder.")
        cause = f"{folder} is not a parent: it has neither {PROCESS_FILE} nor {COMPOSITION_FILE}."
        remedy = "Join bundles with `handfast process` or `handfast compose`, or run one alone with `--admission FILE`."
        raise Refusal("parent.not_found", cause, remedy)
    folder = path.parent
    parent = v1.read_contract(path) if path.name == PROCESS_FILE else read_json(Composition, path)
    bundles, steps, pinned = {}, {}, {}
    for child in parent.children:
        bundles[child.name] = bundle = placed(Bundle.read((folder / child.bundle).resolve()), child.name, settings)
        admission = _read_admission(folder / child.envelope) if hasattr(child, "envelope") else None
        steps[child.name] = planned_step(bundle, admission, with_paths=with_paths)
        # A changed bundle halts its own step, with a receipt, so only the pinned ones are held to the handoffs.
        if getattr(child, "bundle_content_digest", bundle.digest) == bundle.digest:
            pinned[child.name] = bundle.capability.interface
    problems, package = [], None
    if isinstance(parent, ProcessContractV1):
        added = v1.added_steps(parent, folder, settings, with_paths=with_paths)
        steps |= added
        pinned |= {name: step.interface for name, step in added.items()}
        problems = list(v1.problems(parent, steps))
        package = v1.package_digest(parent, steps, lambda pointer: read_bytes(folder / pointer))
    plan = Plan(parent=parent, steps=steps, parent_path=str(folder) if with_paths else None, package_digest=package)
    if not problems and (known := _sound_plans.get(folder)) and known.parent is parent and known == plan:
        return known, bundles
    lines = spec.lines if spec else {}
    for index, handoff in enumerate(parent.graph.handoffs):
        line = f"{where(('handoffs', index), lines)}: " if ("handoffs", index) in lines else ""
        problems += [line + problem for problem in parent.graph.handoff_problems(pinned, handoff)]
    if len(pinned) == len(steps):
        problems += [f"{where(mistake.place, lines)}: {mistake}" for mistake in mistakes(plan)]
    if problems:
        raise refused_parent(problems).at(spec.name if spec else path)
    if len(_sound_plans) >= _PLANS_KEPT:
        _sound_plans.clear()
    _sound_plans[folder] = plan
    return plan, bundles


def _read_admission(path: Path) -> Admission:
    return _parse_admission(read_bytes(path), str(path))


@lru_cache(maxsize=64)  # By content: the file is still read for every run.
def _parse_admission(data: bytes, source: str) -> Admission:
    return parse_json(Admission, data, source)


def read_parent_or_bundle(folder: Path, settings: Settings | None) -> tuple[Plan, dict[str, Bundle]]:
    """A bundle alone is the one step of a trial."""
    if parent_file(folder) is not None:
        return read_parent(folder, with_paths=True, settings=settings)
    plan, bundle = trial_of(folder, settings)
    return plan, {plan.parent.name: bundle}


def trial_of(folder: Path, settings: Settings | None) -> tuple[Plan, Bundle]:
    bundle = Bundle.read(folder)
    name = bundle.capability.name
    bundle = placed(bundle, name, settings)
    return Plan(parent=Trial(name=name), steps={name: planned_step(bundle, None, with_paths=True)}), bundle


def parent_file(given: Path) -> Path | None:
    """The file that makes a folder a parent. That file itself may be named too."""
    names = (PROCESS_FILE, COMPOSITION_FILE)
    with explained(given):
        folder, wanted = (given.parent, (given.name,)) if given.name in names else (given, names)
        found = list(filter(Path.exists, map(folder.resolve().joinpath, wanted)))
    if len(found) > 1:
        cause = f"{given} holds both {PROCESS_FILE} and {COMPOSITION_FILE}."
        raise Refusal("parent.invalid", cause, "Give each parent a folder of its own.")
    return found[0] if found else None


def placed(bundle: Bundle, name: str, settings: Settings | None) -> Bundle:
    return bundle.on(system_for(settings, bundle, name) if settings else name)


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
