"""What a version 1 parent adds to a plan: its code and human steps, and the digest of the whole package."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from handfast.contracts.capability.definition import Interface
from handfast.contracts.code.manifest import CodeAdmission, Manifest, dig
from handfast.contracts.documents import Place, load_json, validate, where
from handfast.contracts.encoding import sha256
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.plan import Plan, PlannedStep, SealedCode
from handfast.contracts.process.v0 import ProcessContract
from handfast.contracts.process.v1 import CodeChild, ProcessContractV1
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.contracts.values.params import Param
from handfast.contracts.values.stored_file import FILE
from handfast.services import sandbox
from handfast.services.sandbox.trust import code_trust
from handfast.services.site.config import Settings
from handfast.services.site.files import read_bytes, read_json

# A code step's deadline also has to cover storing its files, at no less than this rate.
_STORED_BYTES_PER_S = 5 << 20
_START_AND_REPORT_S = 3
_LONGEST_STORING_S = 3600

_OUR_SCHEMA = HandfastProcess.model_fields["schema_version"].default


def read_contract(path: Path) -> ProcessContract | ProcessContractV1:
    return _contract_in(read_bytes(path), str(path))


@lru_cache(maxsize=64)  # By content: the file is still read for every run.
def _contract_in(data: bytes, source: str) -> ProcessContract | ProcessContractV1:
    return parse_contract(load_json(data, source), source)


def parse_contract(
    document: object, source: str, lines: Mapping[Place, int] | None = None
) -> ProcessContract | ProcessContractV1:
    schema = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(document, dict) and schema != _OUR_SCHEMA:
        _check_nothing_of_ours(document, source, lines or {})
    for model in (ProcessContractV1, HandfastProcess):
        if schema == model.model_fields["schema_version"].default:
            return validate(model, document, source, lines=lines)
    return validate(ProcessContract, document, source, lines=lines)


def _check_nothing_of_ours(document: Mapping[str, object], source: str, lines: Mapping[Place, int]) -> None:
    ours = HandfastProcess.model_fields.keys() - ProcessContractV1.model_fields.keys()
    for field, given in document.items():
        if field in ours or (field == "inputs" and isinstance(given, dict)):
            what = "types for its inputs" if field == "inputs" else "such field"
            cause = f"{source}, {where((field,), lines)}: under OpenAdapt's schemas a process has no {what}."
            raise Refusal("file.invalid", cause, f"Give it `schema_version: {_OUR_SCHEMA}`.")


def added_steps(
    parent: ProcessContractV1, folder: Path, settings: Settings | None, *, with_paths: bool
) -> dict[str, PlannedStep]:
    keys = code_trust(settings.code, read_json(Trust, settings.trust_path)).keys if settings else {}
    steps = {child.name: _code_step(parent, child, folder, keys, with_paths) for child in parent.code_children}
    for task in parent.human_children:
        steps[task.name] = PlannedStep(
            interface=_interface(parent, task.name, 0), bundle_digest=dig(task).removeprefix("sha256:"), task=task
        )
    return steps


def problems(parent: ProcessContractV1, steps: Mapping[str, PlannedStep]) -> Iterator[str]:
    """What the files show to be wrong with the graph."""
    for edge in parent.artifact_edges:
        code, taken = steps[edge.from_child].code, steps[edge.to_child].interface.params.get(edge.to_input)
        if code and edge.from_output not in [output.name for output in code.manifest.outputs]:
            yield f"{edge.from_child} has no output named {edge.from_output}"
        if steps[edge.to_child].is_capability and (taken is None or taken.type != FILE):
            yield f"{edge.to_child}.{edge.to_input} is not a parameter of the type `file`"
    for name, step in steps.items():
        checked = {edge.from_output for edge in parent.artifact_edges if edge.from_child == name}
        followed = any(name in before for before in parent.graph.predecessors.values())
        if step.code and step.kind == "transform" and (checked or followed):
            if not checked:
                yield f"no checker confirms anything that {name} makes, so nothing may follow it"
            for output in step.code.manifest.outputs if checked else ():
                if output.name not in checked:
                    yield f"no checker confirms {name}.{output.name}; give it an artifact edge"
        if step.kind == "actuation" and not parent.checkers_of(name):
            yield f"nothing could confirm what a person does in {name}; put a checker directly after it"


def package_digest(parent: ProcessContractV1, steps: Mapping[str, PlannedStep], read: Callable[[str], bytes]) -> str:
    """OpenAdapt's `process_digest`: the contract, and the bytes of every file that it points at."""
    items = [("flow_bundle", c.name, c.bundle, f"sha256:{steps[c.name].bundle_digest}") for c in parent.children]
    items += [
        ("code_source", c.name, c.source_archive, f"sha256:{steps[c.name].bundle_digest}") for c in parent.code_children
    ]
    files = [("flow_admission", child.name, child.envelope) for child in parent.children]
    files += [("code_manifest", child.name, child.manifest) for child in parent.code_children]
    files += [("code_admission", child.name, child.admission) for child in parent.code_children]
    files += [
        ("authentication_template", task.name, task.authentication_template)
        for task in parent.human_children
        if task.authentication_template
    ]
    items += [(*file, dig(read(file[2]))) for file in files]
    inventory = [dict(zip(("kind", "child", "pointer", "digest"), item, strict=True)) for item in sorted(items)]
    contract = parent.model_dump(mode="json")
    return dig({"schema_version": "openadapt.process-package/v1", "contract": contract, "inventory": inventory})


def check_code_runnable(settings: Settings, plan: Plan) -> None:
    """Refuse, before anything is logged, code that this machine could not or may not run."""
    for name, step in plan.steps.items():
        try:
            if step.code:
                sandbox.check_permitted(step.code.manifest, settings.code)
        except Refusal as refusal:
            raise refusal.at(f"Step {name}") from None


def _code_step(
    parent: ProcessContractV1, child: CodeChild, folder: Path, keys: Mapping[str, str], with_paths: bool
) -> PlannedStep:
    manifest, admission = (
        read_json(Manifest, folder / child.manifest),
        read_json(CodeAdmission, folder / child.admission),
    )
    archive, limits = folder / child.source_archive, manifest.permissions
    storing_s = min(limits.output_limit_bytes * len(manifest.outputs) // _STORED_BYTES_PER_S, _LONGEST_STORING_S)
    signer_key = keys.get(admission.payload.issuer_key_id)
    return PlannedStep(
        interface=_interface(parent, child.name, limits.timeout_seconds + storing_s + _START_AND_REPORT_S),
        bundle_digest=sha256(read_bytes(archive, sandbox.MAX_ARCHIVE_BYTES)),
        bundle_path=str(archive) if with_paths else None,
        code=SealedCode(child=child, manifest=manifest, admission=admission, signer_key=signer_key),
    )


def _interface(parent: ProcessContractV1, name: str, timeout_s: int) -> Interface:
    """Code and people are given every input of the process, and any fact that is handed to them."""
    handed = [handoff.target for handoff in parent.graph.into(name)]
    typed = parent.input_types if isinstance(parent, HandfastProcess) else {}
    optional = {given for given, declared in typed.items() if declared.optional and given not in handed}
    return Interface(
        system=parent.system_of(name),
        params={given: Param(type="text", optional=given in optional) for given in [*parent.inputs, *handed]},
        facts=(),
        scope=None,
        rank=None,
        timeout_ms=timeout_s * 1000,
        settle_ms=0,
        one_request=False,
        may_call_models=False,  # It has no network to reach one by.
    )
