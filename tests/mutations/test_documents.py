"""Whatever is changed in a document, it is read, or refused with a cause and a remedy."""

import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml
from pydantic import ValidationError

from handfast import api
from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import parse_json, parse_yaml
from handfast.contracts.process.inputs import checked_inputs
from handfast.contracts.qualification.cases import Cases, filled
from handfast.contracts.values.params import as_texts, load_params
from handfast.events.log.manifest import Manifest
from handfast.events.views.notices import Notice, of_trouble
from handfast.gateway.parameters import parameters_in
from handfast.gateway.problems import Problem
from handfast.operations.deployment.topology.folders import Draft
from handfast.operations.deployment.topology.model import Topology
from handfast.operations.plans.loading import load_plan
from handfast.operations.runs.inputs import fingerprint
from handfast.services.nats.presence import beat_in, our_beat
from handfast.services.site.bundles import Bundle
from handfast.services.site.certificates import Certificate
from handfast.services.site.config import Config
from handfast.services.site.kinds import KINDS
from handfast.services.site.roster import Roster
from tests.support.mutations import changed_json, changed_yaml, draws
from tests.support.shop import Shop, ShopApp

WHEN = {
    "invoice": {"billable": True, "amount": {"at_least": "1", "below": "100"}, "account.tier": {"not": ["closed"]}},
    "reserve": {"account.tier": ["gold", "silver"], "email": {"present": True}},
}
CASES = """
trials: 3
harmless: [stray, altered.amount]
cases:
  - name: new
    expect: verified
    params: {order_no: "Q-{trial}", customer_id: "{customer_id}", amount: "1.00"}
    setup:
      - {kind: bundle, path: ../customer, params: {email: "{trial}@example.org"}}
      - {kind: http, method: PUT, path: "/stock/{trial}", json: {count: 1}}
    cleanup: {kind: sql, query: "delete from invoice where number = :trial"}
  - {name: twice, expect: halted, params: {order_no: TEST, customer_id: 1, amount: 1}}
  - {name: negative, expect: refused, params: {order_no: "Q-{trial}", customer_id: 1, amount: -1}}
"""
SETTINGS = """
patience: 900
keep_bundles: true
expiry_warning_days: 7
archive: {dir: archive, older_than_days: 30, every_hours: 24}
offers: {Orders: {parent: job, key_column: Order, group_by: Order}, Others: job}
"""
GATEWAY = {"tokens": {"crm": "a-token"}, "requests_per_minute": 60, "max_body_bytes": 1000}
SYSTEMS = {"shop": {"act": {"url": "http://127.0.0.1"}, "read": {"url": "http://127.0.0.1"}, "patience": 60}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with ShopApp() as app, Shop(tmp_path_factory.mktemp("shop"), app) as shop:
        shop.define(when=WHEN, title="Order {order_no}", labels={"order_no": "Order", "sku": "Part"})
        yield shop


def test_process_specs(shop, verdicts, tmp_path):
    spec, out = yaml.safe_load((shop.folder / "job.yaml").read_text()), tmp_path / "out"
    for draw in draws(60):
        suffix, change = draw.choice([(".yaml", changed_yaml), (".json", changed_json)])
        (path := shop.folder / f"changed{suffix}").write_bytes(data := change(draw, spec))
        shutil.rmtree(out, ignore_errors=True)
        with verdicts.of(data):
            if not api.process_from_spec(path, out).missing:
                api.visualize(out, "json")
                checked_inputs(load_plan(out, with_paths=False), shop.params())
    verdicts.check()


def test_capabilities_with_the_meanings_of_replies(shop, verdicts):
    names = ("account", "customer", "invoice")
    samples = [yaml.safe_load((shop.folder / name / "capability.yaml").read_text()) for name in names]
    for draw in draws(50):
        with verdicts.of(data := changed_yaml(draw, draw.choice(samples))):
            parse_yaml(Capability, data, "It", KINDS).interface.model_dump_json()
    verdicts.check()


def test_cases_with_set_up(shop, verdicts):
    interface, sample = Bundle.read(shop.folder / "invoice").capability.interface, yaml.safe_load(CASES)
    for draw in draws(40):
        with verdicts.of(data := changed_yaml(draw, sample)):
            for case in parse_yaml(Cases, data, "It", interface).cases:
                as_texts(filled(case.params, {}))
    verdicts.check()


@pytest.mark.parametrize("way", ["file", "gateway"])
def test_parameters_with_lists(shop, verdicts, tmp_path, way):
    plan = load_plan(shop.parent, with_paths=False)
    for draw in draws(300):
        with verdicts.of(data := changed_json(draw, shop.params()), Problem):
            params = load_params(data, "It", is_yaml=False) if way == "file" else parameters_in(data, plan, tmp_path)
            fingerprint(plan, checked_inputs(plan, params))
    verdicts.check()


def test_deploy_files(verdicts, tmp_path):
    sample, path = yaml.safe_load(SETTINGS) | {"gateway": GATEWAY, "systems": SYSTEMS}, tmp_path / "deploy.yaml"
    for draw in draws(50):
        path.write_bytes(data := changed_yaml(draw, sample))
        with verdicts.of(data):
            Config.load(path)
    verdicts.check()


def test_topologies(verdicts, tmp_path):
    path = tmp_path / "topology.yaml"
    sample = {
        "hub": {"hub": {"address": "127.0.0.1", "store_gb": 1}},
        "sites": {"store": {"systems": SYSTEMS, "settings": {"patience": 60}}},
        "gateways": {"api": {"address": "localhost", **GATEWAY}},
        "settings": yaml.safe_load(SETTINGS),
    }
    for draw in draws(25):
        path.write_bytes(data := changed_yaml(draw, sample))
        with verdicts.of(data):
            Draft(Topology.load(path), tmp_path / "hosts")
    verdicts.check()


def test_rosters(verdicts):
    certificate = {"name": "hub", "place": "hub/tls.pem", "expires_at": "2026-01-01T00:00:00Z"}
    sample = {"at_a_site": True, "services": [["executor", "shop"]], "certificates": [certificate]}
    for draw in draws(400):
        with verdicts.of(data := changed_json(draw, sample)):
            for certificate in parse_json(Roster, data, "It").certificates:
                certificate.trouble(datetime.now(UTC))
    verdicts.check()


def test_beats_with_troubles(verdicts):
    trouble = {"code": "system.down", "about": "shop", "cause": "It is down.", "system": "shop", "waiting_steps": 2}
    troubles = [trouble | {"first_gives_up_at": "2026-01-01T00:00:00Z"}]
    sample = our_beat(serves=True, troubles=troubles, hears=[("executor", "shop")]).model_dump(mode="json")
    for draw in draws(400):
        with verdicts.of(data := changed_json(draw, sample), StopIteration):
            beat = next(filter(None, [beat_in(SimpleNamespace(data=data))]))
            beat.model_dump_json()
            for trouble in beat.troubles:
                assert str(trouble.reason).isprintable()
                if trouble.first_gives_up_at:
                    trouble.first_gives_up_at.astimezone()  # As the console does.
    verdicts.check()


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"])
def test_a_time_at_an_end_of_the_calendar_breaks_nobody_who_hears_it(time):
    trouble = {"code": "system.down", "about": "shop", "cause": "It is down."}
    beat = our_beat(serves=True, troubles=[trouble | {"first_gives_up_at": time}, trouble])
    assert [heard.first_gives_up_at for heard in beat.troubles] == [None]
    notice = of_trouble(beat.troubles[0], datetime.now(UTC), 1).model_dump(mode="json")
    with pytest.raises(ValidationError, match="end of the calendar"):
        Notice.model_validate(notice | {"time": time})
    warning = Certificate(name="hub", place="here", expires_at=time).trouble(datetime.now(UTC))
    assert "-01-01 at 00:00 +23:59" in warning.cause if time < "1" else warning is None


@pytest.mark.parametrize("field", ["bundle", "envelope"])
@pytest.mark.parametrize(("pointer", "saying"), [("x" * 300, "name too long"), ("a\0b", r"at children\.0")])
def test_a_spec_that_points_where_no_file_can_be(shop, tmp_path, field, pointer, saying):
    spec = yaml.safe_load((shop.folder / "job.yaml").read_text())
    spec["children"][0][field] = pointer
    with pytest.raises(api.Refusal, match=saying):
        api.process_from_spec(shop.write("changed.yaml", yaml.safe_dump(spec)), tmp_path / "out")


def test_an_odd_space_is_named_though_yaml_stumbles_only_some_lines_later():
    with pytest.raises(api.Refusal, match="line 1: there is a no-break space"):
        parse_yaml(Topology, "people:\xa0kim\n\n# The hub.\n\nhub: {}\n".encode(), "It")


def test_batch_manifests(verdicts):
    sample = {"name": "0" * 64, "pieces": [{"rows": [2, 3], "run": "1" * 32}], "bad_rows": {"4": "param.missing"}}
    for draw in draws(200):
        with verdicts.of(data := changed_json(draw, sample), ValidationError):
            Manifest.model_validate_json(data).model_dump_json()
    verdicts.check()
