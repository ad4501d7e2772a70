"""Code, files and people on the real services, and every way in which they must end safely."""

import asyncio
import json
from pathlib import Path

import pytest
from nats.js.errors import NotFoundError

from handfast import api
from handfast.contracts.keys import PrivateKey
from handfast.services.nats.jetstream import BLOBS_BUCKET, KEY_HEADER, LOG_STREAM, SIGNATURE_HEADER
from tests.support import v1
from tests.support.deployment import outcomes
from tests.support.faults import jetstream, status_when, until
from tests.support.pages import follow

DONE, UNCHECKED, NOT_STARTED = ("VERIFIED", None), ("COMPLETED_UNVERIFIED", None), ("NOT_STARTED", None)
PARAMS = {"patient": "PATIENT-MARKER"}


def halted(code):
    return "HALTED_BEFORE_EFFECT", code


async def run(deployment, parent, **options):
    async with deployment.connect() as session:
        return await api.run(session, parent, PARAMS, run_dir=deployment.folder / "out", **options)


def evidence(deployment):
    return json.loads((deployment.folder / "out/process-evidence-receipt.json").read_text())


def admission_of(parent, step):
    return json.loads((parent / step / "admission.json").read_text())["payload"]


async def test_a_person_reviews_the_very_file_that_was_checked_after_a_restart(deployment):
    waiting = await run(deployment, v1.reviewed_claim(deployment))
    assert (waiting.waiting_for_person, outcomes(waiting)) == (True, [DONE, DONE, (None, None)])
    deployment.cli("status", waiting.run_id, "--files", "files")
    assert [path.read_text() for path in deployment.folder.glob("files/review/*")] == ["claim for PATIENT-MARKER"]
    async with deployment.connect() as session:
        await api.approve(session, waiting.run_id, "review")
        assert (await api.wait(session, waiting.run_id)).outcome == "VERIFIED"
    await deployment.export()
    stored = b"".join(path.read_bytes() for path in deployment.data_dir.rglob("*") if path.is_file())
    assert b"PATIENT-MARKER" not in stored


async def test_a_changed_archive_never_runs(deployment):
    parent = v1.reviewed_claim(deployment)
    with (parent / "build/source.zip").open("ab") as archive:
        archive.write(b"\0")
    assert outcomes(await run(deployment, parent)) == [halted("admission.digest_mismatch"), NOT_STARTED, NOT_STARTED]
    assert evidence(deployment)["outcome"] == "halted_before_effect"


async def test_an_archive_changed_after_the_run_began_never_runs(deployment):
    parent = v1.reviewed_claim(deployment)
    async with deployment.connect() as session:
        run_id = await api.submit(session, parent, PARAMS)
        (parent / "check/source.zip").write_bytes((parent / "build/source.zip").read_bytes())
        assert outcomes(await api.wait(session, run_id)) == [
            UNCHECKED,
            halted("admission.digest_mismatch"),
            NOT_STARTED,
        ]


async def test_a_wrong_signer_admits_nothing_even_if_the_submitter_trusts_it(deployment):
    stranger = PrivateKey.generate()
    parent = v1.reviewed_claim(deployment, signer=stranger)
    assert outcomes(await run(deployment, parent))[0] == halted("admission.bad_signature")
    keys = {admission_of(parent, "build")["issuer_key_id"]: stranger.public_key}
    deployment.serve()
    async with api.connect(
        deployment.config, code={"trust": deployment.write("t.json", json.dumps({"keys": keys}))}
    ) as session:
        assert outcomes(await api.run(session, parent, PARAMS))[0] == halted("admission.bad_signature")


async def test_a_revoked_code_admission_halts_its_step(deployment):
    parent = v1.reviewed_claim(deployment)
    deployment.cli("revoke", "--code", admission_of(parent, "check")["admission_id"])
    assert outcomes(await run(deployment, parent)) == [UNCHECKED, halted("admission.revoked"), NOT_STARTED]


@pytest.mark.parametrize(
    "check",
    ['confirm(["sha256:" + "0" * 64])', "confirm()", "pass", v1.CHECK + "; sys.exit(1)"],
    ids=["another digest", "no digest", "no verdict", "fails"],
)
async def test_no_one_gets_a_file_that_its_checker_did_not_confirm(deployment, check):
    status = await run(deployment, v1.reviewed_claim(deployment, check=check))
    assert (status.outcome, outcomes(status)) == ("HALTED", [UNCHECKED, halted("action.failed"), NOT_STARTED])


async def test_a_swapped_artifact_reaches_no_checker(deployment):
    parent = v1.reviewed_claim(deployment)
    deployment.serve("admission", "executor", "receipt")
    async with deployment.connect() as session, jetstream(deployment) as js:
        run_ids = [await api.submit(session, parent, {"patient": patient}) for patient in ("one", "two")]
        for run_id in run_ids:
            await status_when(session, run_id, lambda status: status.steps[0].outcome)
        bucket = await js.object_store(BLOBS_BUCKET)
        pieces = {info.name: (await bucket.get(info.name)).data for info in await bucket.list()}
        for name, data in zip(pieces, reversed(pieces.values()), strict=True):
            await bucket.put(name, data)
        deployment.serve("verifier")
        for run_id in run_ids:
            assert outcomes(await api.wait(session, run_id)) == [UNCHECKED, halted("artifact.altered"), NOT_STARTED]


async def test_an_answer_replayed_from_another_run_approves_nothing(deployment):
    parent = v1.reviewed_claim(deployment)
    async with deployment.connect() as session:
        first, second = [await api.run(session, parent, PARAMS) for _ in range(2)]
        await api.approve(session, first.run_id, "review")
        async with jetstream(deployment) as js:
            answer = await js.get_last_msg(LOG_STREAM, f"hf.local.answer.{first.run_id}.review")
            headers = {name: answer.headers[name] for name in (KEY_HEADER, SIGNATURE_HEADER)}
            headers["Nats-Expected-Last-Subject-Sequence"] = "0"
            await js.publish(f"hf.local.answer.{second.run_id}.review", answer.data, headers=headers)
        ended = await status_when(session, second.run_id, lambda status: status.outcome)
    assert outcomes(ended)[2] == halted("log.rejected_entry")


@pytest.mark.parametrize(
    ("kind", "outcome"), [("review", "HALTED_BEFORE_EFFECT"), ("actuate", "RECONCILIATION_REQUIRED")]
)
async def test_a_task_expires_and_an_unanswered_actuation_is_in_doubt(deployment, kind, outcome):
    deployment.configure(approval_expires=0.2)
    checker = v1.code(deployment, "check", "confirm()", role="verifier")
    parent = v1.process(
        deployment, human_children=[v1.task("do", kind)], code_children=[checker], after={"check": ["do"]}
    )
    async with deployment.connect() as session:
        run_id = (await api.run(session, parent, PARAMS)).run_id
        ended = await status_when(session, run_id, lambda status: status.outcome)
    assert outcomes(ended) == [(outcome, "approval.expired"), NOT_STARTED]


async def test_a_task_that_needs_stronger_proof_than_a_key_is_refused(deployment):
    parent = v1.process(deployment, human_children=[v1.task("review", required_authn="webauthn")])
    assert outcomes(await run(deployment, parent)) == [halted("policy.authn_unprovable")]


async def test_a_person_answers_an_authenticate_task(deployment):
    deployment.write("sign-in.json", "{}")
    parent = v1.process(
        deployment, human_children=[v1.task("login", "authenticate", authentication_template="sign-in.json")]
    )
    waiting = await run(deployment, parent, key="once")
    assert "authenticate" in deployment.cli("status", waiting.run_id, "--json").stdout
    deployment.cli("approve", waiting.run_id, "login")
    assert (await run(deployment, parent, key="once")).outcome == "VERIFIED"
    assert len(evidence(deployment)["human_receipt_digests"]) == 1


async def test_a_persons_actuation_counts_only_once_its_checker_confirms_it(deployment):
    filed = deployment.folder / "cabinet"
    filed.mkdir()
    deployment.configure(code={"allow_trusted": True})
    look = f"""
        assert os.listdir({str(filed)!r}) == [given["patient"]]
        confirm(answers=[given["verify_file_receipt"]["receipt_digest"]])
    """
    checker = v1.code(deployment, "check", look, role="verifier", isolation_profile="trusted_local")
    parent = v1.process(
        deployment, human_children=[v1.task("file", "actuate")], code_children=[checker], after={"check": ["file"]}
    )
    async with deployment.connect() as session:
        run_id = (await api.run(session, parent, PARAMS)).run_id
        await api.approve(session, run_id, "file")
        doubtful = await api.wait(session, run_id, run_dir=deployment.folder / "out")
        assert outcomes(doubtful)[0] == ("RECONCILIATION_REQUIRED", "check.unconfirmed")
        assert (
            evidence(deployment).items() >= {"outcome": "reconciliation_required", "delivery_uncertain": True}.items()
        )

        (filed / PARAMS["patient"]).touch()
        await api.reconcile(session, run_id, "file", "saved")
        await api.reconcile(session, run_id, "check", "not_saved")
        resumed = await api.resume(session, run_id)
    assert (resumed.outcome, resumed.steps[0].inherited) == ("VERIFIED", True)
    await deployment.export()


async def test_an_actuation_that_is_done_again_is_checked_again_by_every_checker(deployment):
    confirms = 'confirm(answers=[given["verify_file_receipt"]["receipt_digest"]])'
    checkers = [v1.code(deployment, name, code, role="verifier") for name, code in (("one", confirms), ("two", "pass"))]
    after = {"one": ["file"], "two": ["file", "one"]}
    parent = v1.process(deployment, human_children=[v1.task("file", "actuate")], code_children=checkers, after=after)
    async with deployment.connect() as session:
        run_id = (await api.run(session, parent, PARAMS)).run_id
        await api.approve(session, run_id, "file")
        assert outcomes(await api.wait(session, run_id))[1] == DONE
        await api.reconcile(session, run_id, "file", "not_saved")
        resumed = await api.resume(session, run_id)
    assert resumed.waiting_for_person and not any(step.inherited for step in resumed.steps)
    await deployment.export()


@pytest.mark.slow
@pytest.mark.parametrize(("service", "index"), [("executor", 0), ("verifier", 1)])
async def test_code_whose_service_is_killed_is_in_doubt_and_never_runs_again(deployment, service, index):
    deployment.configure(code={"allow_trusted": True})
    starts = deployment.folder / "starts"
    sources = [v1.BUILD, v1.CHECK]
    sources[index] = f'print(os.getpid(), file=open({str(starts)!r}, "a"), flush=True); time.sleep(60)'
    parent = v1.reviewed_claim(deployment, *sources, isolation_profile="trusted_local", timeout_seconds=5)
    services = deployment.serve_apart()
    running = asyncio.create_task(run(deployment, parent, key="once"))
    await until(lambda: starts.exists() and starts.read_text())
    services[service].kill()
    await asyncio.to_thread(deployment.serve, service)

    assert outcomes(await running)[index] == ("RECONCILIATION_REQUIRED", "action.lost")
    assert (await run(deployment, parent, key="once")).outcome == "RECONCILIATION_REQUIRED"
    assert len(starts.read_text().split()) == 1
    assert evidence(deployment)["delivery_uncertain"]


async def test_every_service_can_be_killed_between_the_stages(deployment):
    parent = v1.reviewed_claim(deployment)
    async with deployment.connect() as session:
        run_id = await api.submit(session, parent, PARAMS)
        for services, reached in [
            (["admission", "executor"], lambda status: status.steps[0].outcome),
            (["admission", "verifier"], lambda status: status.waiting_for_person),
        ]:
            process = deployment.serve(*services)
            await status_when(session, run_id, reached)
            process.kill()
            process.wait()
        await api.approve(session, run_id, "review")
        assert (await api.wait(session, run_id)).outcome == "VERIFIED"
    assert sum(".claim." in line["subject"] for line in await deployment.export()) == 2


async def test_our_schema_joins_facts_allowed_stops_code_and_people(clinic):
    build = '(out / "claim.txt").write_text(json.dumps([given["patient_id"], given["lines"]]))'
    parent = v1.process(
        clinic,
        schema="handfast",
        inputs=["lines"],
        children=[
            {"name": name, "bundle": name, "envelope": f"admissions/{name}.json"} for name in ("intake", "posting")
        ],
        code_children=[v1.code(clinic, "build", build), v1.code(clinic, "check", v1.CHECK, role="verifier")],
        human_children=[v1.task("review", "decide")],
        artifact_edges=[v1.edge("review")],
        handoffs=[{"from_child": "intake", "source": "patient_id", "to_child": "build", "target": "patient_id"}],
        allow_halt={"posting": ["HALTED"]},
    )
    async with clinic.connect() as session:
        waiting = await api.run(session, parent, clinic.params(patient_id="nobody") | {"lines": [1, True]})
        await api.approve(session, waiting.run_id, "review")
        ended = await api.wait(session, waiting.run_id)
    assert outcomes(ended) == [DONE, halted("identity.not_found"), DONE, DONE, DONE]
    clinic.cli("status", ended.run_id, "--files", "files")
    assert [json.loads(path.read_text()) for path in clinic.folder.glob("files/review/*")] == [["P-7001", [1, True]]]


async def test_erasing_a_run_removes_its_files(deployment):
    parent = v1.reviewed_claim(deployment)
    async with deployment.connect() as session:
        run_id = (await api.run(session, parent, PARAMS)).run_id
        await api.decline(session, run_id, "review")
        await api.wait(session, run_id)
        async with jetstream(deployment) as js:
            bucket = await js.object_store(BLOBS_BUCKET)
            (piece,) = await bucket.list()
            await api.erase(session, run_id)
            with pytest.raises(NotFoundError):
                await bucket.get(piece.name)
    assert "erased" in deployment.cli("status", run_id, "--files", "files", expect=2).stderr


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"artifact_edges": [v1.edge("review") | {"from_output": "table"}]}, "no output named table"),
        ({"artifact_edges": []}, "no checker confirms"),
        ({"human_children": [v1.task("review", "actuate")]}, "put a checker directly after it"),
        (
            {"artifact_edges": [v1.edge("review"), v1.edge("check", "verify_build_claim") | {"from_output": "other"}]},
            "two inputs named verify_build_claim",
        ),
        ({"after": {"build": ["review"]}}, "cycle"),
        ({"allow_halt": {"build": ["HALTED"]}}, "handfast.process-contract/v1"),
    ],
)
def test_a_spec_that_could_never_be_verified_is_refused_and_leaves_nothing(deployment, spec, words):
    sound = {
        "code_children": [
            v1.code(deployment, "build", v1.BUILD),
            v1.code(deployment, "check", v1.CHECK, role="verifier"),
        ],
        "human_children": [v1.task("review")],
        "artifact_edges": [v1.edge("review")],
    }
    with pytest.raises(api.Refusal, match=words):
        v1.process(deployment, **sound | spec)
    assert not (deployment.folder / "claims").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "outcome"), [(api.approve, "verified"), (api.decline, "rejected_policy")])
async def test_openadapt_types_parses_our_evidence_receipt(deployment, flow, answer, outcome):
    async with deployment.connect() as session:
        run_id = (await api.run(session, v1.reviewed_claim(deployment), PARAMS)).run_id
        await answer(session, run_id, "review")
        await api.wait(session, run_id, run_dir=deployment.folder)
    script = """if True:
        from openadapt_types import ProcessEvidenceReceiptV1
        receipt = ProcessEvidenceReceiptV1.model_validate_json(open("process-evidence-receipt.json").read())
        print(receipt.model_dump_json())
    """
    done = flow.run(flow.python, "-c", script, cwd=deployment.folder)
    assert done.returncode == 0, done.stderr
    ours = json.loads((deployment.folder / "process-evidence-receipt.json").read_text())
    assert json.loads(done.stdout) == ours and ours["outcome"] == outcome


@pytest.mark.slow
def test_the_example_in_the_docs_posts_the_file_that_was_reviewed(tmp_path, nats_server):
    printed = follow("author/processes-v1.md", tmp_path)
    assert "exit 3" in printed and "Done and checked (VERIFIED)" in printed
    (reviewed,) = tmp_path.glob("to-review/review/*")
    assert (tmp_path / "payer/C-1001.csv").read_bytes() == reviewed.read_bytes() != b""


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_500_mb_file_needs_under_200_mb_in_any_service(deployment):
    build = """
        with open(out / "claim.txt", "wb") as file:
            for _ in range(500):
                file.write(os.urandom(1_000_000))
    """
    parent = v1.reviewed_claim(deployment, build, output_limit_bytes=500_000_000, timeout_seconds=300)
    services = deployment.serve_apart()
    assert outcomes(await run(deployment, parent))[:2] == [DONE, DONE]
    peaks = {name: peak_mb(process.pid) for name, process in services.items()}
    print(peaks)
    assert max(peaks.values()) < 200


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 // 10**6
