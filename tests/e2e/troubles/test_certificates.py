"""Certificates that are really near their end, or past it, on a hub and its sites."""

import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from handfast import api
from handfast.contracts.refusal import Transient
from handfast.operations.deployment.topology.certificates import HOST_LIFETIME, Identity
from handfast.services.connectors.failures import is_unavailable
from tests.support.checks import Refusal, act, read
from tests.support.monitors import watching
from tests.support.network import Network
from tests.support.troubles import doctor, notice, serving, when
from tests.support.web import Web

pytestmark = pytest.mark.usefixtures("quickly")


def issued_to_end_in(days):
    return datetime.now(UTC) - HOST_LIFETIME + timedelta(days=days)


@pytest.fixture
def laid_out(tmp_path, nats_server, monkeypatch):
    """Lays out a network in which the named hosts' certificates have so many days left."""
    issue = Identity.issue

    def lay_out(**days_left):
        def backdated(authority, name, addresses, now):
            return issue(authority, name, addresses, issued_to_end_in(days_left[name]) if name in days_left else now)

        monkeypatch.setattr(Identity, "issue", backdated)
        network.lay_out()
        monkeypatch.setenv("EMR_URL", network.emr.url)
        return network

    with Network(tmp_path) as network:
        yield lay_out


@pytest.mark.slow
async def test_monitors_hear_of_any_hosts_certificate_and_its_failure_names_it(laid_out, open_console):
    network = laid_out(clinic=29, office=31, portal=-1)
    await network.start_servers()
    async with (
        serving(network.hub[0], "admission", "receipt") as hub,
        api.connect(network.out / "pager/deploy.yaml") as pager,
        watching(pager, name="pager") as heard,
        network.desk.connect() as desk,
        open_console(desk) as visitor,
    ):
        ends = x509.load_pem_x509_certificate((network.clinic.folder / "tls/cert.pem").read_bytes()).not_valid_after_utc
        assert f"expires on {ends:%Y-%m-%d}" in (await notice(heard, "alert", "certificate.expiring", "clinic")).cause
        await notice(heard, "alert", "certificate.expired", "portal")
        await hub.fires("HandfastCertificateExpiring", "certificate.expiring", "clinic")
        await hub.fires("HandfastCertificateExpired", "certificate.expired", "portal")
        expires_at = await hub.value("handfast_certificate_expiry_timestamp_seconds", certificate="office")
        assert expires_at == pytest.approx((ends + timedelta(days=2)).timestamp(), abs=3600)
        checks = await doctor(network.operator)
        assert {name: check.status for name, check in checks.items() if name.startswith("certificate ")} == {
            "certificate clinic": "warning",
            "certificate portal": "failed",
        }
        await visitor.sign_in(network.desk.folder / "keys/person.pem")
        assert "The certificate of portal" in await visitor.sees("/", "A certificate that Handfast needs has run out")
        await hub.readiness("ready")

    said = network.portal.cli("status", expect=None).stderr
    assert f"The certificate of portal ({network.portal.folder / 'tls/cert.pem'}) expired on" in said


@pytest.mark.slow
async def test_when_the_hubs_certificate_has_expired_a_site_and_a_client_say_so(laid_out):
    network = laid_out(hub1=-1)
    for host in (*network.hub, network.clinic):
        host.start_server()
    assert "The certificate of the NATS server at 127.0.0.1:" in (await doctor(network.desk))["server"].detail
    assert "The certificate of hub1" in (await doctor(network.clinic))["certificate hub1"].detail


@pytest.mark.slow
async def test_services_whose_link_drops_for_an_expired_certificate_name_it(laid_out, caplog):
    network = laid_out(clinic=10)
    await network.start_servers()
    tls = network.clinic.folder / "tls"
    async with (
        serving(network.clinic, "executor", "verifier") as clinic,
        serving(network.hub[0], "admission", "receipt") as hub,
        network.desk.connect() as desk,
        watching(desk, name="desk") as heard,
    ):
        await clinic.readiness("ready")
        await hub.fires("HandfastCertificateExpiring", "certificate.expiring", "clinic")
        await when(lambda: hub.value("handfast_live_services", service="executor", system="emr"))
        authority = Identity.parse(
            json.loads((network.out / "authority/secrets.json").read_text())["authority"].encode()
        )
        expired = authority.issue("later", ["127.0.0.1"], issued_to_end_in(-1))
        (tls / "cert.pem").write_bytes(expired.certificate_pem)
        (tls / "key.pem").write_bytes(expired.key_pem)
        network.clinic.kill_server()
        network.clinic.start_server()

        (cause,) = (await clinic.readiness("certificate.expired"))["causes"]
        assert "The certificate of the NATS server at 127.0.0.1:" in cause and cause in caplog.text
        absent = await notice(heard, "alert", "service.absent", "executor of emr")
        assert "It had warned: The certificate of clinic" in absent.cause


async def test_a_systems_expired_certificate_is_named_by_the_read_and_by_the_save(tmp_path):
    authority = Identity.authority(issued_to_end_in(-1))
    expired = authority.issue("emr", ["127.0.0.1"], issued_to_end_in(-1))
    (tmp_path / "ca.pem").write_bytes(authority.certificate_pem)
    (tmp_path / "emr.pem").write_bytes(expired.certificate_pem + expired.key_pem)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "emr.pem")
    with Web(tls=context) as web:
        access = {"url": web.url, "tls": {"ca": str(tmp_path / "ca.pem")}}
        with pytest.raises(Refusal, match="CertificateExpired") as refused:
            await read("{kind: rest, key: id, path: /rows}", **access)
        report = await act("action: {kind: http, path: /save, json: {a: 1}}", settings=access)
    assert is_unavailable(refused.value) and not isinstance(refused.value, Transient)
    assert (report.status, report.lasting, "CertificateExpired" in report.summary) == ("unreachable", True, True)
