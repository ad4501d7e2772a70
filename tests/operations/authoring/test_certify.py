import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from handfast import api
from tests.support.flow import write_bundle

pytestmark = pytest.mark.no_settling

POLICIES = ("permissive", "standard", "regulated", "clinical-write")


def codes(reasons):
    return [reason.code for reason in reasons]


def problems(folder, **options):
    """The codes under each built-in policy, from the most lenient to the strictest."""
    results = [api.certify(folder, policy, **options) for policy in POLICIES]
    assert all(result.certified == (not result.problems) for result in results)
    return [" ".join(codes(result.problems)) for result in results]


def test_sound_parents_and_bundles_pass_and_nothing_is_touched(clinic):
    composed = api.compose(clinic.folder / "composed", {name: clinic.folder / name for name in ("intake", "posting")})
    written = composed.read_bytes()
    for folder in (clinic.parent, composed.parent, clinic.folder / "intake"):
        assert problems(folder, config=clinic.config) == [""] * 4
    assert api.certify(clinic.parent, config=clinic.config).warnings == ()
    assert (composed.read_bytes(), clinic.emr.saves_received) == (written, [])
    assert sorted(path.name for path in clinic.data_dir.iterdir()) == ["keys", "trust.json"]


def test_a_handoff_between_types_is_warned_of(clinic):
    children = {name: clinic.folder / name for name in ("intake", "posting")}
    composed = api.compose(clinic.folder / "composed", children, handoffs=["intake.reason=posting.amount"])
    assert codes(api.certify(composed.parent).warnings) == ["certify.types_differ"]


def test_each_policy_asks_more_than_the_last(clinic):
    clinic.edit("posting", 'identity:\n  account: {patient_id: "{patient_id}"}\n', "")
    assert problems(clinic.parent) == ["", "", "", "policy.no_identity"]
    path = clinic.folder / "posting/capability.yaml"
    path.write_text(path.read_text().partition("effects:")[0])
    assert problems(path.parent) == ["", *["policy.unchecked"] * 2, "policy.unchecked policy.no_identity"]


def test_a_flow_bundle_needs_an_armed_identity_on_each_save(tmp_path, openadapt):
    assert problems(openadapt / "real/bundle") == [""] * 4
    effects = [{"kind": "record_written", "match": {"ref": {"param": "a"}}}]
    assert problems(write_bundle(tmp_path / "blind", ["a"], effects, identity_armed=None)) == [
        "",
        "",
        "",
        "policy.no_identity",
    ]


def test_admissions_are_checked(clinic, monkeypatch):
    clinic.readmit("intake", starts=datetime.now(UTC) - timedelta(days=2))
    assert problems(clinic.parent) == ["", *["admission.expired"] * 3]
    clinic.admit("intake")
    assert problems(clinic.parent) == ["admission.mismatch"] * 4
    clinic.readmit()
    clinic.edit("posting", "timeout: 10", "timeout: 11", readmit=False)
    assert problems(clinic.parent) == ["admission.digest_mismatch"] * 4
    clinic.readmit("posting")
    path = clinic.folder / "admissions/intake.json"
    path.write_text(path.read_text().replace('"observed_trials":3', '"observed_trials":4'))
    assert problems(clinic.parent, config=clinic.config) == ["", *["admission.bad_signature"] * 3]
    assert codes(api.certify(clinic.parent).warnings) == ["certify.no_trust"]
    monkeypatch.setenv("OPENADAPT_REVOKED_ADMISSION_IDS", clinic.admission_id("posting"))
    assert problems(clinic.parent) == ["", *["admission.revoked"] * 3]


def test_signers_are_found_as_openadapt_finds_them_but_a_parent_cannot_vouch_for_itself(clinic, openadapt, monkeypatch):
    parent = openadapt / "process-v0"
    trust = parent / "qualification-trust.json"

    def found(**options):
        result = api.certify(parent, **options)
        return set(codes(result.problems)), "certify.own_trust" in codes(result.warnings)

    assert found() == ({"admission.expired"}, True)
    assert found(config=clinic.config) == ({"admission.untrusted"}, False)
    assert found(config=clinic.config, qualification_trust=trust) == ({"admission.expired"}, False)
    monkeypatch.setenv("OPENADAPT_QUALIFICATION_TRUST", str(trust))
    assert found(config=clinic.config) == ({"admission.expired"}, False)


def test_a_handoff_edited_into_the_file_is_checked(clinic):
    path = clinic.parent / "process-contract.json"
    path.write_text(path.read_text().replace('"source": "patient_id"', '"source": "mrn"'))
    with pytest.raises(api.Refusal, match="mrn is not effect-bound"):
        api.certify(clinic.parent, "permissive")


def test_it_names_the_unchecked_fields_of_a_list_as_the_cases_do(shop):
    text = (shop.folder / "reserve/capability.yaml").read_text()
    text = text.replace("count: integer}", "count: integer, notes: [{by: text}], tags: [text]}").replace(
        "json: {", 'json: {notes: {for_each: notes, item: "{item.by}"}, tags: {for_each: tags, item: "{item}"}, '
    )
    (warning,) = api.certify(shop.write("noted/capability.yaml", text).parent).warnings
    assert warning.cause == "reserve sends notes.by, tags, which no effect checks."


def test_it_warns_of_differing_scopes_and_unchecked_values(clinic):
    clinic.billing.sql("create table refunds (id)")
    shutil.copytree(clinic.folder / "posting", clinic.folder / "adjust")
    clinic.edit("adjust", 'scope: "{patient_id}"', 'scope: "{referral_no}"', readmit=False)
    clinic.edit("adjust", ', amount: "{amount}"}\n', "}\n", readmit=False)
    clinic.edit(
        "adjust",
        'reference: "{referral_no}"}\n\neffects',
        'reference: "{referral_no}", n: "{amount}"}\n\neffects',
        readmit=False,
    )
    parent = api.compose(clinic.folder / "composed", {name: clinic.folder / name for name in ("posting", "adjust")})
    result = api.certify(parent, config=clinic.config)
    assert result.certified
    assert [warning.cause for warning in result.warnings] == [
        "adjust sends amount, which no effect checks.",
        "On billing, posting changes charges under the scope {patient_id}, and posting reads that under {referral_no}.",
    ]
    assert not api.certify(parent, clinic.write("strict.yaml", "fail_on_warning: true")).certified
    assert (
        codes(api.certify(parent, clinic.write("p.yaml", "admissions: required")).problems)
        == ["policy.not_admitted"] * 2
    )


@pytest.mark.parametrize(
    ("second", "read", "uncovered"),
    [
        ("insert or ignore into main.Audit (n) values (:n)", "orders where note <> 'from audit'", "audit"),
        ("/* too */ update stock set n = :n", "orders", "stock"),
        ("delete from holds where n = :n", "orders o, holds h", None),
        ("update stock set n = :n", "(select * from orders join main.stock using (n))", None),
        ("update orders set n = :n", "a_view", None),
    ],
)
def test_a_table_is_warned_of_only_if_the_action_writes_it_and_no_read_names_it(deployment, second, read, uncovered):
    written = deployment.write(
        "order/capability.yaml",
        f"""
        schema_version: handfast.capability/v2
        name: order
        system: shop
        params: {{n: integer}}
        reads: {{orders: {{kind: sql, key: id, query: "select * from {read}"}}}}
        action: {{kind: sql, query: ["insert into orders (n) values (:n)", "{second}"]}}
        effects: {{order: {{read: orders, change: created, match: {{n: "{{n}}"}}}}}}
        """,
    )
    expected = [f"order writes to {uncovered}, which none of its reads names."] if uncovered else []
    assert [warning.cause for warning in api.certify(written.parent).warnings] == expected


@pytest.mark.slow
def test_the_command_takes_a_policy_file_and_exits_2_on_a_problem(clinic):
    assert "is certified under clinical-write" in clinic.cli("certify", "referral", "--policy", "clinical-write").stdout
    clinic.write("policy.yaml", "min_days_left: 7")
    result = json.loads(clinic.cli("certify", "referral", "--policy", "policy.yaml", "--json", expect=2).stdout)
    assert [problem["code"] for problem in result["problems"]] == ["policy.expires_soon"] * 2
    with pytest.raises(api.Refusal, match="clinical-write"):
        api.certify(clinic.parent, "strict")
    with pytest.raises(api.Refusal, match="sets nothing"):
        api.certify(clinic.parent, clinic.write("empty.yaml", ""))


def test_look_ups_and_finding_are_certified_and_their_pitfalls_are_warned_of(shop):
    assert problems(shop.folder / "account", config=shop.config) == [""] * 4
    assert api.certify(shop.parent, "regulated", config=shop.config).warnings == ()
    shop.edit("account", 'scope: "account {account_no}"', "", outputs=["customer.email", "customer.name"])
    result = api.certify(shop.parent, config=shop.config)
    unscoped, may_differ = result.warnings
    assert (result.certified, unscoped.code) == (True, "certify.look_up_unscoped")
    assert may_differ.cause.startswith("customer.name is no fact if the record is found")
    assert shop.cli("certify", "job").stdout.splitlines()[:4] == [
        "Step account: look-up.",
        "Step customer: find or create; output email; output name.",
        "Step reserve: for each of parts.",
        "Step invoice: when billable is true.",
    ]


def test_an_input_or_a_field_that_nothing_takes_is_warned_of(shop):
    inputs = {"billable": "boolean", "remark": "optional text", "parts": [{"sku": "text", "cnt": "integer"}]}
    warnings = api.certify(shop.define(inputs=inputs), config=shop.config).warnings
    assert [(warning.code, warning.cause.split(",")[0]) for warning in warnings] == [
        ("certify.unused_input", "No step takes or tests the field cnt of parts"),
        ("certify.unused_input", "No step takes or tests remark"),
    ]
