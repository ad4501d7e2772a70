"""One read over HTTP, under either version of the capability format."""

from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import parse_yaml
from handfast.services.verifier.reads import Reads
from tests.support.checks import access, bind

ONE, TWO = [{"id": 1}], [{"id": 2}]


def rest(more="", records="items"):
    return f"{{kind: rest, key: id, path: /rows, records: {records}, {more}}}"


def declaring(spec, names=(), version=1, action="{kind: http, path: /}") -> Capability:
    """The read, which may be a block of YAML, is named `it`. Its parameters are all text."""
    block = spec.replace("\n", "\n    ")
    text = f"""
schema_version: handfast.capability/v{version}
name: save
system: app
params: {{{", ".join(f"{name}: text" for name in names)}}}
action: {action}
reads:
  it:
    {block}
"""
    return parse_yaml(Capability, text.encode(), "capability.yaml")


async def found(server, spec, version=1, **params) -> list[str]:
    """The keys of the records that a read finds."""
    declared, reads = declaring(spec, params, version), Reads({"app": access(url=server.url)})
    try:
        return list((await reads.take(declared, ["it"], bind(declared, **params)))["it"].rows)
    finally:
        await reads.aclose()
