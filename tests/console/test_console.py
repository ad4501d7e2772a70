import re
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from handfast import api
from handfast.console import signin
from handfast.console.pages import cards
from handfast.console.server import Listener
from handfast.demo import apps
from handfast.services.site.keyring import read_key
from tests.support import v1
from tests.support.people import add_person, key_id, logged, refused

pytestmark = pytest.mark.no_settling


async def waiting(session, clinic, **changes):
    return (await api.run(session, clinic.parent, clinic.params(**changes), approval_mode="each_item")).run_id


async def test_nothing_is_shown_or_done_without_a_personal_sign_in(clinic, open_console):
    own = add_person(clinic, "own")
    async with clinic.connect() as session, open_console(session) as visitor:
        run_id = await waiting(session, clinic)
        step = f"/runs/{run_id}/steps/intake"
        for address in (
            "/",
            "/runs",
            "/batches",
            "/batches/a",
            "/batches/a/results.csv",
            "/uploads/a",
            "/colleagues",
            step,
            f"/runs/{run_id}",
            f"/runs/{run_id}/receipt.json",
            "/version",
            f"{step}/files/x",
        ):
            assert (await visitor.get(address)).url.path == "/sign-in"
        for action in (
            "/approve",
            f"{step}/answer",
            f"{step}/reconcile",
            f"{step}/correct",
            *("/uploads", "/one-row", "/uploads/a/answers", "/uploads/a/start", "/colleagues/share"),
            *("/batches/a/together", "/batches/a/carry-on"),
            f"/runs/{run_id}/cancel",
            f"/runs/{run_id}/resume",
        ):
            assert (await visitor.post(action, data={"answer": "approve"})).url.path == "/sign-in"
        for wrong in (clinic.config, clinic.data_dir / "keys/operator.pem"):
            assert (await visitor.sign_in(wrong)).status_code == 403

        assert "developer" in (await visitor.get(visitor.link + "&then=//localhost/")).text
        cookies = dict(visitor.cookies)
        await visitor.submit("/sign-out")
        visitor.cookies = cookies
        assert (await visitor.get("/")).url.path == "/sign-in"
        assert (await visitor.get(visitor.link)).status_code == 403

        visitor.cookies.clear()
        assert "00123" in (await visitor.sign_in(own)).text
        await api.retire_key(session, key_id(own))
        assert (await visitor.get("/")).url.path == "/sign-in"
        assert await logged(session, "answer") == await logged(session, "stop") == []


async def test_only_its_own_pages_can_make_a_decision(clinic, open_console):
    async with clinic.connect() as session, open_console(session) as visitor:
        run_id = await waiting(session, clinic)
        inbox = await visitor.get(visitor.link)
        assert "httponly" in inbox.history[0].headers["set-cookie"].lower()
        assert "frame-ancestors 'none'" in inbox.headers["content-security-policy"]
        assert inbox.headers["cache-control"] == "no-store"
        token, chosen = (re.search(f'name="{name}" value="(.*?)"', inbox.text)[1] for name in ("token", "chosen"))
        form = {"token": token, "chosen": chosen}

        for origin in ("https://elsewhere.example", "http://127.0.0.1:1", "null"):
            assert (await visitor.post("/approve", data=form, headers={"Origin": origin})).status_code == 403
        for stale in ({"token": "é"}, {"token": ""}):
            assert (await visitor.post("/approve", data=form | stale)).status_code == 403
        foreign = await visitor.get("/", headers={"Host": f"elsewhere.example:{visitor.base_url.port}"})
        assert (foreign.status_code, "00123" in foreign.text) == (421, False)
        assert (await visitor.post("/approve", data=form | {"more": "x" * 70_000})).status_code == 413
        assert "not the one that you saw" in (await visitor.submit("/approve", chosen=f"{run_id} intake")).text
        for address, status in [("/runs/nothing", 404), ("/runs?before=x", 400), ("/approve", 405), ("/docs", 404)]:
            assert (await visitor.get(address)).status_code == status
        assert await logged(session, "answer") == []

        assert "You approved 1 save." in (await visitor.post("/approve", data=form)).text
        assert "has changed since you looked" in (await visitor.post("/approve", data=form)).text


async def test_each_answer_is_signed_by_whoever_is_signed_in(clinic, open_console):
    clinic.configure(separate_approver=True)
    first, second = add_person(clinic, "first"), add_person(clinic, "second")
    async with clinic.connect() as session, open_console(session) as visitor:
        run_ids = [await waiting(session, clinic, mrn=mrn) for mrn in ("00123", "00124", "00125")]
        late = add_person(clinic, "late")
        assert 'name="chosen"' not in (page := (await visitor.get(visitor.link)).text) and "someone else" in page
        assert 'name="chosen"' not in (page := (await visitor.sign_in(late)).text) and "00123" not in page

        chosen = re.findall('name="chosen" value="(.*?)"', (await visitor.sign_in(first)).text)
        await visitor.submit("/approve", chosen=chosen[:2])
        await visitor.sign_in(second)
        assert "first has already approved" in (await visitor.submit("/approve", chosen=chosen[:1])).text
        answer = {"answer": "decline", "question": chosen[2].split()[2], "note": "Wrong <b>patient</b>"}
        page = (await visitor.submit(f"/runs/{run_ids[2]}/steps/intake/answer", **answer)).text
        assert "second declined. <q><bdi>Wrong &lt;b&gt;patient" in page
        await visitor.submit(f"/runs/{run_ids[0]}/cancel")
        assert [signer for signer, _ in await logged(session, "answer")] == [key_id(first)] * 2 + [key_id(second)]
        assert [signer for signer, _ in await logged(session, "stop")] == [key_id(second)]


async def test_runs_are_found_by_value_state_and_id_until_they_are_erased(clinic, open_console, monkeypatch):
    monkeypatch.setattr(cards, "PAGE_ROWS", 2)

    def listed(page):
        return re.findall('id="run-(.*?)"', page)

    async with clinic.connect() as session:
        done = (await api.run(session, clinic.parent, clinic.params(reason="Zebra bite"))).run_id
        unknown = (await api.run(session, clinic.parent, clinic.params(mrn="nobody"))).run_id
        async with open_console(session) as visitor:
            await visitor.get(visitor.link)
            clinic.emr.behaviour = apps.lies
            in_doubt = (await api.run(session, clinic.parent, clinic.params(referral_no="R-2"))).run_id
            page = await visitor.sees("/runs", "Check the record 1")
            assert listed(page) == [in_doubt, unknown]
            assert listed((await visitor.get("/runs" + re.search(r'href="(\S*before=\d+)', page)[1])).text) == [done]
            for query, run_id in [("q=ZEBRA", done), ("state=stopped", unknown), (f"q={in_doubt[:9]}", in_doubt)]:
                assert listed(await visitor.sees(f"/runs?{query}", run_id)) == [run_id]
            assert listed((await visitor.get("/runs", params={"q": "%' or 1 --"})).text) == []
            assert not any(b"zebra" in path.read_bytes().lower() for path in clinic.data_dir.glob("runs.db*"))

            receipt = clinic.write("receipt.json", (await visitor.get(f"/runs/{done}/receipt.json")).text)
            assert api.verify(receipt, clinic.trust).predicate.run_id == done
            await api.erase(session, done)
            assert "Zebra" not in await visitor.sees(f"/runs/{done}", "have been erased")
            await visitor.sees("/runs?q=zebra", "No run matches")


async def test_a_task_is_answered_and_its_file_fetched(deployment, open_console):
    parent = v1.reviewed_claim(deployment)
    async with deployment.connect() as session, open_console(session) as visitor:
        status = await api.run(session, parent, {"patient": "P-1"})
        assert (status.waiting_for_person, status.steps[-1].task) == (True, "review")
        inbox = (await visitor.get(visitor.link)).text
        assert "Open the task" in inbox and 'name="chosen"' not in inbox
        page = (await visitor.get(f"/runs/{status.run_id}")).text
        assert "pieces" not in page + inbox  # A stored file's own text, which holds its key.
        file = await visitor.get(re.search(r'href="(\S+/review/files/\S+)"', page)[1])
        assert (file.text, file.headers["content-disposition"]) == (
            "claim for P-1",
            'attachment; filename="document.txt"',
        )
        [saved] = await api.files(session, status.run_id, "review", deployment.folder / "files")
        assert (saved.name, saved.read_text()) == ("document.txt", "claim for P-1")

        question = re.search('name="question" value="(.*?)"', page)[1]
        await visitor.submit(f"/runs/{status.run_id}/steps/review/answer", answer="approve", question=question)
        assert (await api.wait(session, status.run_id)).outcome == "VERIFIED"
        await visitor.sees(f"/runs/{status.run_id}", "Download the receipt")


@pytest.mark.slow
async def test_in_production_no_sign_in_link_is_printed_unasked(deployment, open_console):
    own = add_person(deployment, "own")
    async with deployment.connect() as session:
        session.keys.trust()  # Read now: with `production` the keyring would refuse the development keys.
        session.settings = session.settings.model_copy(update={"production": True})
        async with open_console(session) as unasked, open_console(session, person=own, rebuild=True) as asked:
            assert unasked.link is None
            assert '"who">own<' in (await asked.get(asked.link)).text


async def test_someone_who_has_just_been_added_can_sign_in(deployment):
    async with deployment.connect() as session, session.open_log() as host:
        sign_ins, key = signin.SignIns(host.node), read_key(add_person(deployment, "new"))
        assert sign_ins.find(sign_ins.begin(key), active=True).key.id == key.id


async def test_a_sign_in_ends_when_only_the_page_has_been_active(deployment):
    async with deployment.connect() as session, session.open_log() as host:
        now = datetime.now(UTC)
        host.node.now = lambda: now
        sign_ins, key = signin.SignIns(host.node), read_key(deployment.data_dir / "keys/person.pem")
        resting, working, ticket = sign_ins.begin(key), sign_ins.begin(key), sign_ins.ticket(key)
        for _ in range(2):
            now += signin.IDLE_LIMIT * 0.6
            rests, works = sign_ins.find(resting, active=False), sign_ins.find(working, active=True)
        assert (rests, sign_ins.current()) == (None, [works])
        with refused("console.ticket"):
            sign_ins.redeem(ticket)


def test_it_listens_beyond_loopback_only_with_tls(tmp_path):
    with refused("console.needs_tls"):
        Listener("0.0.0.0", 0, "https://handfast.example.org", None)
    with refused("usage"):
        Listener("127.0.0.1", 0, "http://handfast.example.org", None)
    with refused("config.tls"):
        Listener("127.0.0.1", 0, None, (tmp_path / "none", tmp_path / "none"))
    with Listener("127.0.0.1", 0, "https://Handfast.example.org:443/", None) as proxied:
        assert proxied.url == "https://handfast.example.org"
        with refused("console.port"):
            Listener("127.0.0.1", int(proxied.origins[1].rpartition(":")[2]), None, None)


def test_a_reply_is_not_held_back_until_its_head_is_acknowledged():
    with (
        Listener("127.0.0.1", 0, None, None) as listener,
        socket.create_connection(listener._socket.getsockname()),
        listener._socket.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.slow
async def test_with_tls_its_cookie_is_secure(deployment, open_console):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, path = serialization.Encoding.PEM, deployment.folder / "tls.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    trusting = ssl.create_default_context(cafile=path)
    async with (
        deployment.connect() as session,
        open_console(session, trusting, host="localhost", tls_cert=path) as visitor,
    ):
        inbox = await visitor.get(visitor.link)
    assert inbox.url.scheme == "https" and "Nothing needs you" in inbox.text
    assert "secure" in inbox.history[0].headers["set-cookie"].lower()
