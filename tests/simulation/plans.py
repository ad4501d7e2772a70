"""The processes that the simulator runs."""

import itertools
from datetime import timedelta
from functools import cache

from handfast.contracts.admission import signer_id, timestamp
from handfast.contracts.capability.definition import Interface
from handfast.contracts.code.manifest import CodeAdmission, CodeAdmissionPayload, Manifest, dig
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.plan import Plan, PlannedStep, SealedCode
from handfast.contracts.process.v1 import LOCAL
from tests.simulation import systems
from tests.support import history

HANDOFF = {"from_child": "intake", "source": "made", "to_child": "posting", "target": "referral_id"}
OF_CAPABILITIES = {
    "handoff": {"handoffs": [HANDOFF]},
    "allowed halt": {"allow_halt": {"intake": ["HALTED"]}},
    "posting first": {"after": {"intake": ["posting"]}},
}
# For the shapes that end in one save: their code, and their task for a person.
BEFORE_ONE_SAVE = {
    "one save": ({}, None),
    "contained code": ({"make": "transform", "check": "verifier"}, None),
    "code with effects": ({"make": "transform", "check": "verifier"}, None),
    "review": ({}, "review"),
    "work by hand": ({"check": "verifier"}, "actuate"),
}
WANTED, LINES = {"wanted": "boolean"}, {"lines": [{"number": "text"}]}
# Under our own schema, with replies that have a meaning: their children, and the rest of their parent.
OWN = {
    "meant replies": (["intake"], {"outputs": ["intake.made"]}),
    "find or create": (["person"], {"outputs": ["person.made"]}),
    **{
        f"{first}, then a test of its fact": (
            [first, "posting"],
            {
                "handoffs": [f"{first}.made=posting.referral_id"],
                "when": {"posting": {f"{first}.kept": "1"}},
                "outputs": [f"{first}.made", "posting.made"],
            },
        )
        for first in ("person", "lookup")
    },
    "a test of an input": (
        ["intake", "posting"],
        {"inputs": WANTED, "when": {"intake": {"wanted": True}}, "handoffs": [HANDOFF]},
    ),
    "list": (
        ["posting"],
        {
            "inputs": WANTED | LINES,
            "for_each": {"posting": "lines"},
            "when": {"posting": {"wanted": True}},
            "outputs": ["posting.made"],
        },
    ),
    "list with an allowed halt": (
        ["posting"],
        {
            "inputs": LINES,
            "for_each": {"posting": "lines"},
            "allow_halt": {"posting": ["baseline.already_there", "action.refused"]},
        },
    ),
}
OF_ONE_SAVE = [*["one save"] * 7, *["meant replies"] * 9, *["find or create"] * 4]
SHAPES = [*OF_CAPABILITIES, *BEFORE_ONE_SAVE, *OWN, *OF_ONE_SAVE]

DIGEST = "sha256:" + "0" * 64
EDGE = {"from_child": "make", "from_output": "file", "to_child": "check", "to_input": "it", "verifier_child": "check"}


@cache
def plan(shape, scoped, lasts_s, edition) -> Plan:
    """`edition` only makes the admissions new ones, as after qualifying again."""
    names = OWN[shape][0] if shape in OWN else ["intake"] if shape in BEFORE_ONE_SAVE else ["intake", "posting"]
    bundles = {name: systems.bundle(name, scoped, shape in OWN) for name in names}
    interfaces = {name: bundle.capability.interface for name, bundle in bundles.items()}
    digests = {name: bundle.digest for name, bundle in bundles.items()}
    lasts = timedelta(hours=1, seconds=lasts_s)
    if shape in OF_CAPABILITIES:
        made = history.plan_of(interfaces, digests, lasts, **OF_CAPABILITIES[shape])
    else:
        both = history.plan_of(interfaces | {"other": interfaces[names[0]]}, digests | {"other": "0" * 64}, lasts)
        made = (
            history.own(both, names, **OWN[shape][1]) if shape in OWN else _before_intake(shape, both, lasts, edition)
        )
    paths = {name: {"bundle_path": str(bundle.folder)} for name, bundle in bundles.items()}
    steps = {name: step.model_copy(update=paths.get(name)) for name, step in made.steps.items()}
    return made.model_copy(update={"steps": steps})


@cache
def make_all():
    """Their admissions are really signed, so this comes before signing is switched off."""
    for kind in itertools.product(set(SHAPES), (True, False)):
        plan(*kind, 2, 0), plan(*kind, 3600, 0), plan(*kind, 3600, 1)


def _before_intake(shape, admitted, lasts, edition) -> Plan:
    code, task = BEFORE_ONE_SAVE[shape]
    person = {"substrate": "browser", "risk_class": "consequential", "required_authn": "local_session"}
    order = [*(["task"] if task else []), *code, "intake"]
    parent = HandfastProcess(
        name="referral",
        children=admitted.parent.children[:1],
        code_children=[
            {"name": name, "role": role, "manifest": "m", "admission": "a", "source_archive": "s"}
            for name, role in code.items()
        ],
        human_children=[{"name": "task", "task_kind": task, **person}] if task else [],
        after={order[0]: [], **{later: [earlier] for earlier, later in itertools.pairwise(order)}},
        artifact_edges=[EDGE] if "make" in code else [],
    )
    fields = {"system": LOCAL, "params": {}, "facts": (), "scope": None, "rank": None, "settle_ms": 0}
    interface = Interface(**fields, timeout_ms=2000, one_request=False, may_call_models=False)
    steps = {"intake": admitted.steps["intake"]}
    for child in parent.human_children:
        steps[child.name] = PlannedStep(interface=interface, bundle_digest="0" * 64, task=child)
    for child in parent.code_children:
        contained = child.role == "verifier" or shape == "contained code"
        sealed = _sealed(child, contained, lasts, edition)
        steps[child.name] = PlannedStep(interface=interface, bundle_digest="0" * 64, code=sealed)
    return Plan(parent=parent, steps=steps, package_digest=DIGEST)


def _sealed(child, contained, lasts, edition) -> SealedCode:
    limits = {"timeout_seconds": 1, "memory_limit_mb": 16, "output_limit_bytes": 1}
    output = {"name": "file", "relative_path": "file", "media_type": "text/plain"}
    manifest = Manifest(
        **{name: DIGEST for name in Manifest.model_fields if name.endswith("_digest")},
        capability_id="capability",
        capability_version_id="version-1",
        runtime_version="3.11",
        lockfile_path="lock",
        entrypoint=["main.py"],
        outputs=[output] if child.role == "transform" else [],
        permissions={"isolation_profile": "os_sandbox" if contained else "trusted_local", **limits},
    )
    key = history.key("qualifier")
    payload = CodeAdmissionPayload(
        **manifest.bound,
        **dict.fromkeys(("tenant_id", "issuer_workflow", "issuer_ref"), "simulated"),
        **dict.fromkeys(("runtime_environment_digest", "operator_contract_digest"), dig(b"")),
        **dict.fromkeys(("issued_at", "not_before"), timestamp(history.START)),
        admission_id=f"code-{child.name}-{edition}",
        issuer_key_id=signer_id(key.public_key),
        expires_at=timestamp(history.START + lasts),
    )
    admission = CodeAdmission.sign(payload, key)
    return SealedCode(child=child, manifest=manifest, admission=admission, signer_key=key.public_key)
