"""The OpenAPI document: a route for each parent, with that parent's inputs."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from urllib.parse import quote

from pydantic.json_schema import models_json_schema

from handfast.contracts.process.plan import Plan
from handfast.contracts.receipts.parent import Receipt
from handfast.events.log.slots import RUN_ID
from handfast.gateway.limits import LONGEST_WAIT_S, body_limit
from handfast.gateway.problems import MEDIA_TYPE, ProblemDocument
from handfast.gateway.runs import Answer
from handfast.gateway.schemas import Schema, inputs_schema
from handfast.operations.runs.run_keys import MAX_KEY_CHARACTERS
from handfast.services.site.gateway_settings import GatewaySettings

_COMPONENT = "#/components/schemas/{model}"
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "required": True,
    "description": "Names this piece of work. The same key with the same inputs gives the same run, for ever.",
    "schema": {"type": "string", "maxLength": MAX_KEY_CHARACTERS, "pattern": "^[ -~]*[!-~][ -~]*$"},
}
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": f"`wait=N` holds the reply until the run ends, for up to N seconds and at most {LONGEST_WAIT_S}.",
    "schema": {"type": "string"},
}
_ID = {"name": "run_id", "in": "path", "required": True, "schema": {"type": "string", "pattern": f"^{RUN_ID.pattern}$"}}
_OF_EVERY_ROUTE = {
    401: "The token is missing or unknown.",
    403: "The request did not come through the gateway's proxy.",
    429: "The caller is over a limit. Repeat it after `Retry-After`.",
    503: "The log does not answer, or the gateway needs its operator. Repeating the request is safe.",
}
_OF_A_RUN = {404: "This token has started no run with this id."}


def document(plans: Sequence[Plan], settings: GatewaySettings) -> Schema:
    limits = f"{settings.requests_per_minute:,} requests a minute, and {settings.requests_at_once:,} at once"
    paths = {
        f"/v1/processes/{quote(plan.parent.name, safe='')}/runs": {"post": _start(plan, settings)} for plan in plans
    }
    paths["/v1/runs/{run_id}"] = {
        "get": {
            "operationId": "get_run",
            "summary": "How a run stands",
            "parameters": [_ID, _PREFER],
            "responses": {"200": _json("The run.", Answer), **_problems(_OF_A_RUN)},
        }
    }
    paths["/v1/runs/{run_id}/receipt"] = {
        "get": {
            "operationId": "get_receipt",
            "summary": "A run's signed receipt, for `handfast verify`",
            "parameters": [_ID],
            "responses": {
                "200": _json("The receipt.", Receipt),
                **_problems(_OF_A_RUN | {409: "It has none yet.", 410: "It is archived."}),
            },
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Handfast", "version": version("handfast"), "description": f"A caller may make {limits}."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": _models()},
    }


def _start(plan: Plan, settings: GatewaySettings) -> Schema:
    outputs = f"Its outputs are {', '.join(plan.graph.outputs)}." if plan.graph.outputs else "It has no outputs."
    accepted = _json("The run is in the log. `outcome` is null until it has ended.", Answer) | {
        "headers": {"Location": {"required": True, "schema": {"type": "string"}}},
        "links": {
            name: {"operationId": f"get_{name}", "parameters": {"run_id": "$response.body#/run_id"}}
            for name in ("run", "receipt")
        },
    }
    problems = {
        400: "The key is missing or unfit, or the body is not JSON.",
        408: "The body came too slowly.",
        409: "The key belongs to a run with other inputs, or of another caller.",
        413: f"The body is over {body_limit(settings, plan):,} bytes, or the parameters are over a run's limits.",
        422: "A parameter is missing, unknown or mistyped.",
    }
    return {
        "operationId": f"start_{plan.parent.name}",
        "summary": f"Start a run of {plan.parent.name}",
        "description": f"Every digit of a number is kept. {outputs}",
        "parameters": [_KEY, _PREFER],
        "requestBody": {"required": True, "content": {"application/json": {"schema": inputs_schema(plan)}}},
        "responses": {"202": accepted, **_problems(problems)},
    }


def _json(description: str, model: type, media_type: str = "application/json") -> Schema:
    schema = {"$ref": _COMPONENT.format(model=model.__name__)}
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _problems(own: dict[int, str]) -> Schema:
    return {
        str(status): _json(said, ProblemDocument, MEDIA_TYPE)
        for status, said in sorted((own | _OF_EVERY_ROUTE).items())
    }


@cache
def _models() -> Schema:
    _, schemas = models_json_schema(
        [(Answer, "serialization"), (Receipt, "serialization"), (ProblemDocument, "serialization")],
        ref_template=_COMPONENT,
    )
    # Later releases may add fields, so a generated client must not refuse them.
    return {
        name: {key: value for key, value in schema.items() if (key, value) != ("additionalProperties", False)}
        for name, schema in schemas["$defs"].items()
    }
