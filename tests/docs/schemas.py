"""Writes docs/schemas/ from the models: `python -m tests.docs.schemas`."""

import json
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from handfast.contracts.capability.actions import ACTIONS, ActionSpec
from handfast.contracts.capability.definition import READS, Capability
from handfast.contracts.capability.reads import ReadSpec
from handfast.contracts.code.recipe import Recipe
from handfast.contracts.process.composition import Composition
from handfast.contracts.process.own import HandfastProcess
from handfast.contracts.process.v0 import ProcessContract
from handfast.contracts.process.v1 import ProcessContractV1
from handfast.contracts.qualification.cases import Cases
from handfast.contracts.qualification.code_campaign import CodeCases
from handfast.contracts.receipts.parent import Statement
from handfast.contracts.trust import Trust
from handfast.events.audit.disclosure import Disclosure
from handfast.events.log.bodies import BODIES
from handfast.events.log.signing import PAYLOAD_TYPE, CloudEvent, event_type
from handfast.events.log.slots import LOG_SLOTS, MARKED, STEP_SLOTS
from handfast.events.views import notices
from handfast.operations.deployment.topology.model import Topology
from handfast.services.nats.jetstream import KEY_HEADER, SIGNATURE_HEADER
from handfast.services.site.config import Settings

FOLDER = Path(__file__).parents[2] / "docs/schemas"

YAML_FILES = {
    "capability": Capability,
    "cases": Cases,
    "code": Recipe,
    "code-cases": CodeCases,
    "deploy": Settings,
    "topology": Topology,
}
JSON_FILES = {
    "composition": Composition,
    "disclosure": Disclosure,
    "notice": notices.Notice,
    "process": HandfastProcess,
    "process-contract-v0": ProcessContract,
    "process-contract-v1": ProcessContractV1,
    "receipt-statement": Statement,
    "trust": Trust,
}
TEXT = {"type": "string"}


class ForJson(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False

    def tagged_union_schema(self, schema):
        union = super().tagged_union_schema(schema)
        union.pop("discriminator", None)  # It is OpenAPI's form, and AsyncAPI gives the word another.
        return union

    def normalize_name(self, name):
        return super().normalize_name(name).strip("_")


class ForYaml(ForJson):
    """A file as it is typed and as an editor parses it: with shorthands, unquoted text and variables."""

    def str_schema(self, schema):
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema):
        return _or_variable(super().int_schema(schema))

    def float_schema(self, schema):
        return _or_variable(super().float_schema(schema))

    def bool_schema(self, schema):
        return _or_variable(super().bool_schema(schema))

    def default_schema(self, schema):
        return self.generate_inner(schema["schema"])  # Defaults are held parsed, not as they would be typed.

    def function_before_schema(self, schema):
        name = schema["function"]["function"].__name__
        if name == "choose":
            return self._one_kind(schema["schema"])
        if name == "_count":
            return {"type": ["integer", "string"]}
        if name == "parameter":
            return {"type": ["string", "array"]}
        parsed = super().function_before_schema(schema)
        if name == "_statements":
            statement = {"anyOf": [TEXT, parsed["items"]]}
            return {"anyOf": [statement, parsed | {"items": statement}]}
        if name in ("_password_out_of_url", "not_blank", "_no_word_on_several_requests"):
            return parsed
        return {"anyOf": [parsed, parsed.get("items", TEXT) if name == "one_or_more" else TEXT]}

    def _one_kind(self, schema):
        while "cls" not in schema:
            schema = schema.get("schema") or self._by_ref[schema["schema_ref"]]
        kinds = {ReadSpec: READS, ActionSpec: ACTIONS}[schema["cls"]]
        cases = []
        for kind, model in kinds.items():
            model.model_rebuild()
            then = self.generate_inner(model.__pydantic_core_schema__)
            cases.append({"if": {"properties": {"kind": {"const": kind}}}, "then": then})
        # A plug-in's kind passes unchecked.
        return {"type": "object", "required": ["kind"], "properties": {"kind": {"examples": [*kinds]}}, "allOf": cases}

    def definitions_schema(self, schema):
        self._by_ref = getattr(self, "_by_ref", {}) | {item["ref"]: item for item in schema["definitions"]}
        return super().definitions_schema(schema)


def _or_variable(schema):
    return {"anyOf": [schema, TEXT | {"pattern": r"\$\{"}]}


def asyncapi():
    models = [(model, "validation") for model in (*BODIES.values(), notices.Notice)]
    refs, shared = models_json_schema(models, ref_template="#/components/schemas/{model}", schema_generator=ForJson)
    headers = {"type": "object", "required": [KEY_HEADER, SIGNATURE_HEADER]}
    headers["properties"] = dict.fromkeys(headers["required"], TEXT)
    channels = {}

    def add(name, address, summary, payload):
        parameters = {part: {} for part in ("system", "run", "step", "mark") if f"{{{part}}}" in address}
        message = {"contentType": PAYLOAD_TYPE, "headers": headers, "payload": payload}
        channels[name] = {"address": address, "summary": summary, "parameters": parameters, "messages": {name: message}}

    envelope = CloudEvent.model_json_schema(schema_generator=ForJson)
    for slot, body in sorted(BODIES.items()):
        system, step = ("{system}", "{step}") if slot in STEP_SLOTS else ("_", "_")
        address = f"hf.{system}.{slot}.{'_' if slot in LOG_SLOTS else '{run}'}.{step}{'={mark}' * (slot in MARKED)}"
        fields = envelope["properties"] | {"type": {"const": event_type(slot)}, "data": refs[body, "validation"]}
        payload = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
        add(slot, address, f"Signed by: {', '.join(body.writers())}.", payload)
    for kind in notices.KINDS:
        of_kind = {"properties": {"type": {"const": notices.notice_type(kind)}}}
        payload = {"allOf": [refs[notices.Notice, "validation"], of_kind]}
        add(f"notice-{kind}", notices.notice_subject(kind, "{system}"), "For monitors.", payload)
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Handfast", "version": "1", "description": "The log's events, and notices for monitors."},
        "channels": channels,
        "operations": {
            f"send-{name}": {"action": "send", "channel": {"$ref": f"#/channels/{name}"}} for name in channels
        },
        "components": {"schemas": shared["$defs"]},
    }


def documents() -> dict[str, str]:
    made = {"asyncapi.json": asyncapi()}
    for files, generator in ((YAML_FILES, ForYaml), (JSON_FILES, ForJson)):
        for name, model in files.items():
            schema = model.model_json_schema(schema_generator=generator)
            made[f"{name}.schema.json"] = {"$schema": generator.schema_dialect, **schema}
    return {name: json.dumps(document, indent=1) + "\n" for name, document in made.items()}


if __name__ == "__main__":
    for name, text in documents().items():
        (FOLDER / name).write_text(text)
