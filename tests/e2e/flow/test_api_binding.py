"""A Flow step that may save through an API, and declares its effects there."""

import pytest

from handfast import api
from handfast.services.site.bundles import Bundle
from tests.e2e.flow.test_children import configure
from tests.support.deployment import outcomes
from tests.support.flow import write_bundle

pytestmark = pytest.mark.no_settling


def written(*names):
    return [{"kind": "record_written", "match": {name: {"param": name} for name in names}, "timeout_s": 0}]


@pytest.mark.parametrize(
    ("own", "binding", "judged_by"),
    [
        ([], {}, ["call"]),
        ([], {"kind": "fhir", "on_unavailable": "halt"}, ["call"]),
        (written("screen"), {}, ["screen"]),
        (written("screen"), {"on_unavailable": "halt"}, ["call"]),
        (written("screen"), {"on_unavailable": "halt", "effects": []}, []),
        (written("screen"), {"on_unavailable": "halt", "kind": "web_form"}, ["screen"]),
        ([], {"kind": "web_form", "admission": {"role": "person"}}, ["call"]),
        ([], {"effects": [written("call")[0] | {"needs_operator_confirmation": True}]}, None),
    ],
)
def test_a_step_is_judged_by_the_effects_of_a_path_that_it_can_take(tmp_path, own, binding, judged_by):
    binding = {"url_template": "/save", "effects": written("call")} | binding
    flow = Bundle.read(write_bundle(tmp_path / "save", ["screen", "call"], own, api_binding=binding)).flow
    assert flow.interface.rank == (1 if judged_by else None)
    assert judged_by is None or [name for effect in flow.workflow.effects for name in effect.match] == judged_by
    assert flow.interface.facts == (("screen",) if own else ())


@pytest.mark.parametrize(("identity", "codes"), [([{"key": "patient"}], []), ([], ["policy.no_identity"])])
def test_a_step_that_only_calls_is_certified_by_the_calls_own_identity(tmp_path, identity, codes):
    binding = {"on_unavailable": "halt", "effects": written("a"), "identity": identity}
    bundle = write_bundle(tmp_path / "save", ["a"], [], api_binding=binding, identity_armed=not identity)
    assert [problem.code for problem in api.certify(bundle, "clinical-write").problems] == codes


@pytest.mark.parametrize(
    ("field", "expected"), [("number", ("VERIFIED", None)), ("reason", ("RECONCILIATION_REQUIRED", "check.missing"))]
)
async def test_the_verifiers_read_confirms_or_refutes_them(clinic, field, expected):
    effects = [{"kind": "record_written", "match": {field: {"param": "number"}}, "timeout_s": 0}]
    write_bundle(clinic.folder / "call", ["patient_id", "number"], [], api_binding={"effects": effects})
    configure(clinic, sides={"bundles": ["call", "intake"]})
    parent = clinic.folder / "parent"
    api.compose(parent, {name: clinic.folder / name for name in ("call", "posting")})
    async with clinic.connect() as session:
        params = {"patient_id": "P-1", "number": "R-1", "referral_no": "R-1", "amount": "5"}
        status = await api.run(session, parent, params)
    assert outcomes(status)[0] == expected
    assert [record["number"] for record in clinic.emr.records()] == ["R-1"]
