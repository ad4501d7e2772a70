"""Checks a parent or a bundle against a policy. Nothing is sent, logged or rewritten."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from handfast.contracts.admission import Signers
from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import parse_yaml
from handfast.contracts.encoding import Model
from handfast.contracts.process import certification
from handfast.contracts.process.certification import POLICIES, CertifyPolicy
from handfast.contracts.process.describing import traits
from handfast.contracts.process.plan import Plan
from handfast.contracts.refusal import Reason, Refusal
from handfast.contracts.trust import Trust
from handfast.operations.plans.loading import read_parent_or_bundle, revoked_by_variable
from handfast.operations.session import StrPath
from handfast.services.site.bundles import Bundle
from handfast.services.site.config import Config, Settings
from handfast.services.site.files import read_bytes, read_json

TRUST_VARIABLE = "OPENADAPT_QUALIFICATION_TRUST"
TRUST_FILE = "qualification-trust.json"


class Certification(Model):
    name: str
    kind: str
    policy: str
    certified: bool
    problems: tuple[Reason, ...]
    warnings: tuple[Reason, ...]
    traits: dict[str, tuple[str, ...]] = {}  # Of each step that is more than one plain save.


def certify(
    folder: StrPath,
    policy: StrPath = "standard",
    *,
    config: StrPath | None = None,
    qualification_trust: StrPath | None = None,
) -> Certification:
    """`policy` is a built-in name or a file. With `config`, its signers and its other bundles are read."""
    rules = _policy(os.fspath(policy))
    settings = Config.load(Path(config)).settings if config else None
    plan, bundles = read_parent_or_bundle(Path(folder), settings)
    capabilities = {name: bundle.capability for name, bundle in bundles.items()}
    signers: Signers | None = None
    warnings: list[Reason] = []
    if plan.parent.kind == "process" and rules.admissions != "pinned":
        signers, warnings = _signers(plan, settings, qualification_trust)
    now, revoked = datetime.now(UTC), revoked_by_variable()
    problems = [
        problem.at(f"Step {name}").reason
        for name in plan.graph.order
        for problem in (
            *(certification.capability_problems(capabilities[name], rules) if name in capabilities else ()),
            *certification.admission_problems(plan, name, rules, signers=signers, now=now, withdrawn=revoked),
        )
    ]
    warnings += certification.value_warnings(capabilities)
    warnings += certification.table_warnings(capabilities)
    warnings += certification.type_warnings(plan)
    warnings += certification.input_warnings(plan)
    warnings += certification.finding_warnings(plan, capabilities)
    for system in dict.fromkeys(capability.system for capability in capabilities.values()):
        here = [capability for capability in capabilities.values() if capability.system == system]
        sides = settings.systems.get(system) if settings else None
        warnings += certification.scope_warnings(system, [*here, *_readable(sides.bundles if sides else ())])
    return Certification(
        name=plan.parent.name,
        kind="bundle" if plan.parent.kind == "trial" else plan.parent.kind,
        policy=os.fspath(policy),
        certified=not problems and not (warnings and rules.fail_on_warning),
        problems=tuple(problems),
        warnings=tuple(warnings),
        traits={name: tuple(said) for name in plan.graph.order if (said := traits(plan, name))},
    )


def _policy(name: str) -> CertifyPolicy:
    if name in POLICIES:
        return POLICIES[name]
    remedy = f"Name a policy file, or one of {', '.join(POLICIES)}."
    policy = parse_yaml(CertifyPolicy, read_bytes(Path(name), remedy=remedy), name)
    if not policy.model_fields_set:  # As a failed export leaves it. It would pass for `standard`.
        raise Refusal("file.invalid", f"{name} sets nothing.", remedy)
    return policy


def _signers(plan: Plan, settings: Settings | None, given: StrPath | None) -> tuple[Signers | None, list[Reason]]:
    if path := given or os.environ.get(TRUST_VARIABLE):
        return read_json(Signers, Path(path)), []
    if settings and settings.trust_path.exists():
        return read_json(Trust, settings.trust_path).qualification, []
    remedy = "Give the site's --config, or a --qualification-trust file that you got from the signer."
    if (own := Path(plan.parent_path or "", TRUST_FILE)).exists():
        cause = f"Signatures were checked only against the parent's own {TRUST_FILE}, which its author chose."
        return read_json(Signers, own), [Reason(code="certify.own_trust", cause=cause, remedy=remedy)]
    return None, [Reason(code="certify.no_trust", cause="The admissions' signatures were not checked.", remedy=remedy)]


def _readable(folders: Sequence[Path]) -> Iterator[Capability]:
    for folder in folders:
        with suppress(Refusal):
            yield Bundle.read(folder).capability
