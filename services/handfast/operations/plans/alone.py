"""A bundle that runs alone, under a parent of one child that is never written."""

from collections.abc import Sequence
from pathlib import Path

from handfast.contracts.admission import Admission
from handfast.contracts.documents import validate
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Refusal
from handfast.operations.plans import v1
from handfast.operations.plans.loading import check_not_revoked, parent_file, placed, planned_step
from handfast.services.site.bundles import Bundle
from handfast.services.site.config import Settings
from handfast.services.site.files import read_json

# Both of the child's pointers. No written parent has that, and it keeps this machine's paths out of the digest.
_NOWHERE = "."


def plan_alone(settings: Settings, folder: Path, admission: Path, outputs: Sequence[str] | None = None) -> Plan:
    """Its outputs are all its facts, unless others are given. Its `parent_path` is the admission's."""
    if parent_file(folder) is not None:
        cause = f"{folder} is a parent, which names its own admissions."
        raise Refusal("usage", cause, "Leave out --admission, or name a bundle.")
    bundle, envelope = Bundle.read(folder), read_json(Admission, admission)
    name = bundle.capability.name
    if envelope.payload.bundle_content_digest != bundle.digest:
        cause = f"{admission} does not admit {folder} as it is now: their digests differ."
        raise Refusal("admission.digest_mismatch", cause, "Name this bundle's admission, or qualify the bundle again.")
    step = planned_step(placed(bundle, name, settings), envelope, with_paths=not settings.production)
    pins = envelope.payload.model_dump(include={"admission_id", "workflow_version_id", "bundle_content_digest"})
    document = {
        "name": name,
        "children": [{"name": name, "bundle": _NOWHERE, "envelope": _NOWHERE, **pins}],
        "outputs": [f"{name}.{fact}" for fact in step.interface.facts] if outputs is None else outputs,
    }
    parent = validate(HandfastProcess, document, f"The parent of {folder}")
    plan = Plan(
        parent=parent,
        steps={name: step},
        parent_path=None if settings.production else str(admission.resolve()),
        package_digest=v1.package_digest(parent, {name: step}, lambda _: envelope.model_dump_json().encode()),
    )
    check_not_revoked(plan)
    return plan


def is_alone(plan: Plan) -> bool:
    return isinstance(plan.parent, HandfastProcess) and any(c.envelope == _NOWHERE for c in plan.parent.children)


def plan_again(settings: Settings, earlier: Plan, folder: Path | None, admission: Path | None) -> Plan:
    """For a continuation, which must have the same outputs. A path that is not given is the one that was logged."""
    (step,) = earlier.steps.values()
    bundle, envelope = folder or step.bundle_path, admission or earlier.parent_path
    if bundle is None or envelope is None:
        cause = "The run does not say where its bundle and its admission are."
        raise Refusal("usage", cause, "Give both `--parent BUNDLE` and `--admission FILE`.")
    return plan_alone(settings, Path(bundle), Path(envelope), earlier.graph.outputs)
