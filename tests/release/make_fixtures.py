"""Wrote `fixtures/`, with the released Handfast installed: `python -m tests.release.make_fixtures`.

They are evidence of what users hold, so never make them again to get a test to pass. Their keys guard nothing.
"""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import sys
import time
from contextlib import AsyncExitStack, closing, contextmanager
from pathlib import Path

import handfast
from handfast import api
from handfast.demo import apps, workspace
from handfast.services.site.bundles import Bundle
from tests.release import stored, surface
from tests.release.released import COMMIT, SOURCES, git
from tests.support import v1
from tests.support.deployment import Deployment
from tests.support.faults import jetstream, status_when
from tests.support.flow import REFERRALS, write_bundle

WORK = Path("/tmp/handfast-clinic")  # A plan names its folders, under a signature.
LONG_AGO_S = 400 * 86400  # So that the fixture's admissions and question are out of date from the first.
BUNDLES = ("intake", "posting", "composed/children/recorded")

CONFIG = """\
approval: not_gated
systems:
  emr:
    act: {url: "${EMR_URL}"}
    read: {url: "${EMR_URL}", database: "sqlite:///emr.db"}
    bundles: [intake]
  billing:
    act: {url: "${BILLING_URL}"}
    read: {database: "sqlite:///billing.db"}
    bundles: [posting]
"""

IN_PLACE_OF_FLOW = """
import json, os, pathlib, sys, urllib.parse, urllib.request
option = lambda name: pathlib.Path(sys.argv[sys.argv.index(name) + 1])
if "--dry-run" not in sys.argv:
    params = json.loads(option("--params-file").read_text())
    urllib.request.urlopen(os.environ["SAVE_TO"], urllib.parse.urlencode(params).encode())
    option("--run-dir").mkdir()
    (option("--run-dir") / "report.json").write_text('{"success": true, "model_calls": 0}')
"""


def require_the_release():
    listed = git("ls-tree", "-r", COMMIT, *SOURCES).stdout.decode()
    wanted = {path: blob for blob, path in re.findall(r"(\w+)\t\w+/handfast/(\S+)", listed)}
    installed = {
        str(path.relative_to(folder)): path
        for folder in handfast.__path__
        for path in Path(folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    blobs = git("hash-object", *installed.values()).stdout.decode().split()
    if dict(zip(installed, blobs, strict=True)) != wanted:
        sys.exit(f"The installed handfast is not {COMMIT}. Only the release may write its fixtures.")


@contextmanager
def clinic():
    WORK.mkdir()
    try:
        with apps.emr(WORK) as emr, apps.billing(WORK) as billing:
            os.environ.update(EMR_URL=emr.url, BILLING_URL=billing.url)
            workspace.lay_out(WORK, emr, billing).write_text(CONFIG)
            with Deployment(WORK) as made:
                made.emr, made.billing = emr, billing
                yield made
    finally:
        shutil.rmtree(WORK)


def admit(site):
    for step in workspace.STEPS:
        site.cli("qualify", step, f"--cases=cases/{step}.yaml", f"--out=admissions/{step}.json")
    workspace.write_process(WORK)


def keep(out, *names):
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        (shutil.copytree if (WORK / name).is_dir() else shutil.copyfile)(WORK / name, out / Path(name).name)


def write(path, document):
    path.write_text(json.dumps(document, indent=1) + "\n")


def seal(site, name, source, manifest, cases, role):
    site.write(f"src/{name}/code.yaml", json.dumps({"name": name} | manifest))
    site.write(f"src/{name}/main.py", v1.PREAMBLE + source)
    site.write(f"cases/{name}.yaml", json.dumps({"cases": cases}))
    site.cli("seal", f"src/{name}", f"--out={name}")
    site.cli("qualify", name, f"--cases=cases/{name}.yaml", f"--out={name}/admission.json")
    files = {"manifest": "manifest.json", "source_archive": "source.zip", "admission": "admission.json"}
    return {"name": name, "role": role} | {field: f"{name}/{file}" for field, file in files.items()}


def write_parents(site):
    """Beside the process `referral`: a composition with a Flow child, and both schemas of version 1."""
    admit(site)
    match = {name: {"param": name} for name in ("patient_id", "number")}
    write_bundle(WORK / "recorded", match, [{"kind": "record_written", "match": match, "timeout_s": 0}])
    site.write("flow.yaml", "{}")
    site.write("flow", f"#!/usr/bin/python3{IN_PLACE_OF_FLOW}").chmod(0o755)
    recorded = {
        "act": {"flow": {"program": "./flow", "config": "flow.yaml"}, "env": {"SAVE_TO": "${EMR_URL}/referrals"}},
        "read": {"url": "${EMR_URL}", "records": REFERRALS},
    }
    site.config.write_text(f"{CONFIG}  recorded: {json.dumps(recorded)}\n")
    children = {name: WORK / name for name in ("recorded", "posting")}
    api.compose(WORK / "composed", children, handoffs=["recorded.patient_id=posting.patient_id"])

    site.write("cases/right.txt", "claim for P-7999")
    case = {"name": "right", "expect": "success", "params": {"patient": "P-7999"}}
    outputs = {"outputs": {"claim": {"path": "claim.txt", "media_type": "text/plain"}}}
    build = seal(site, "build", v1.BUILD, outputs, [case | {"outputs": {"claim": "right.txt"}}], "transform")
    case |= {"files": {"verify_build_claim": "right.txt"}}
    wrong = case | {"name": "wrong", "expect": "failure", "params": {"patient": "P-0"}}
    reads = 'assert given["patient"] in open(given["verify_build_claim"]["local_path"]).read()\n'
    check = seal(site, "check", reads + v1.CHECK, {}, [case, wrong], "verifier")
    claim = {"code_children": [build, check], "human_children": [v1.task("review")]}
    claim["artifact_edges"] = [v1.edge("review")]
    v1.process(site, "claims", **claim)
    v1.process(
        site,
        "mixed",
        "handfast",
        children=[{"name": name, "bundle": name, "envelope": f"admissions/{name}.json"} for name in workspace.STEPS],
        handoffs=[{"from_child": "intake", "source": "patient_id", "to_child": "posting", "target": "patient_id"}],
        **claim,
    )


async def live(site, session, out):
    """Every kind of run and of entry. Each run's receipts are kept under its name."""

    def params(name, **changes):
        return {"mrn": "00123", "referral_no": name, "reason": "knee", "amount": "125.10"} | changes

    async def ended(name, status):
        await status_when(session, status.run_id, lambda status: status.outcome)
        await api.wait(session, status.run_id, run_dir=out / "runs" / name)
        return status.run_id

    async def run(name, mode=None, **changes):
        return await api.run(session, WORK / "referral", params(name, **changes), approval_mode=mode)

    async def doubted(name):
        site.billing.behaviour = apps.lies
        run_id = await ended(name, await run(name))
        site.billing.behaviour = apps.behaves
        return run_id

    erased = await ended("erased", await run("erased"))
    await api.disclose(session, erased, "intake.patient_id", out / "disclosure.json")
    await api.erase(session, erased)
    await ended("halted", await run("halted", mrn="nobody"))
    given = {"patient_id": "P-7001", "number": "flow", "referral_no": "flow", "amount": "5"}
    await ended("composed", await api.run(session, WORK / "composed", given))
    for name, given in {"claims": {}, "mixed": params("mixed")}.items():
        reviewed = await api.run(session, WORK / name, given | {"patient": "P-7001"})
        await ended(name, await api.approve(session, reviewed.run_id, "review"))
    refused = await api.run(session, WORK / "claims", {"patient": "P-7002"})
    await ended("task-declined", await api.decline(session, refused.run_id, "review"))
    await api.resume(session, refused.run_id)
    again = next(status for status in await api.statuses(session) if status.outcome is None)
    await ended("task-declined-continued", await api.approve(session, again.run_id, "review"))
    await api.export(session, out / "first.jsonl")

    gated = await run("approved", "each_item")
    await api.approve(session, gated.run_id, "intake", note="Seen.")
    await api.wait(session, gated.run_id)
    await ended("approved-then-declined", await api.decline(session, gated.run_id, "posting"))
    await ended("cancelled", await api.cancel(session, (await run("cancelled", "each_item")).run_id))

    late = await doubted("saved")
    site.billing.save({"patient_id": "P-7001", "reference": "saved", "amount": "125.10"})
    await api.reconcile(session, late, "posting", "saved")
    await ended("saved-continued", await api.resume(session, late))
    lost = await doubted("not-saved")
    await api.reconcile(session, lost, "posting", "not_saved")
    continued = await ended("not-saved-continued", await api.resume(session, lost))
    await api.export(session, out / "one-run.jsonl", run_id=continued)
    await api.reconcile(session, await doubted("handled-outside"), "posting", "handled_outside")

    restored = await run("restored", "each_item", mrn="00124")
    await api.restored(session)
    await ended("restored", restored)
    retired = api.add_person(session, "leaver", WORK / "leaver.pem")
    await asyncio.sleep(3)  # Until the services have read the new trust file.
    await api.retire_key(session, retired.id)
    revoked = await run("revoked", "each_item", mrn="00125")
    junked = await api.run(session, WORK / "claims", {"patient": "P-7003"})
    await api.revoke(session, site.admission_id("intake"))
    await api.approve(session, revoked.run_id, "intake")
    await ended("revoked", revoked)
    await api.export(session, out / "second.jsonl", after=out / "first.jsonl")
    return junked


async def make_history(out):
    out.mkdir(parents=True)
    with clinic() as site:
        write_parents(site)
        site.serve()
        async with site.connect() as session:
            junked = await live(site, session, out)
            async with jetstream(site) as js:
                await js.publish(f"hf.local.answer.{junked.run_id}.review", b"junk")
            await status_when(session, junked.run_id, lambda status: status.outcome)
            await api.wait(session, junked.run_id, run_dir=out / "junk")
            await api.export(session, out / "junk/third.jsonl", after=out / "second.jsonl")
        keep(out, ".handfast/trust.json", "intake", "posting", "admissions")
        keep(out, "referral", "composed", "claims", "mixed")
        write(out / "bundles.json", {name: Bundle.read(out / name).digest for name in BUNDLES})
        replays = {}
        for name, logs in stored.EXPORTS.items():
            arguments = [*(out / log for log in logs), f"--trust={out / 'trust.json'}", "--json"]
            replays[name] = json.loads(site.cli("replay", *arguments, expect=None).stdout.replace(f"{out}/", ""))
        write(out / "replays.json", replays)


async def make_unfinished(out):
    async with AsyncExitStack() as held:
        site = held.enter_context(clinic())
        server = await held.enter_async_context(stored.embedded_server(site.config))
        site.env |= stored.clock_at(time.time() - LONG_AGO_S)
        admit(site)

        def run(number, mrn, exit_code, *more):
            return json.loads(site.cli(*stored.referral(number, mrn), *more, "--json", expect=exit_code).stdout)

        runs = {"done": run("done", "00123", 0), "halted": run("halted", "00127", 1)}
        site.billing.behaviour = apps.lies
        runs["doubt"] = run("doubt", "00125", 1)
        runs["late"] = run("late", "00126", 1)
        site.billing.behaviour = apps.behaves
        site.billing.save(site.billing.saves_received[-1])
        runs["waiting"] = run("waiting", "00124", 3, "--approval-mode=each_item")
        run_ids = {name: status["run_id"] for name, status in runs.items()}
        streams = await stored.dump_streams(server)

        for database in WORK.rglob("*.db"):
            with closing(sqlite3.connect(database)) as db:
                db.execute("pragma wal_checkpoint(truncate)")
        keep(out, "deploy.yaml", "emr.db", "billing.db", "intake", "posting", "admissions", "referral")
        shutil.copytree(site.data_dir, out / "data_dir", ignore=shutil.ignore_patterns("nats", "*.lock", "*.db-*"))
        write(out / "streams.json", streams)
        write(out / "runs.json", {"stopped_at": round(time.time() - LONG_AGO_S), "runs": run_ids})
        write(stored.FIXTURES / "printed.json", surface.printed(site, run_ids))


if __name__ == "__main__":
    require_the_release()
    if not stored.HISTORY.exists():
        asyncio.run(make_history(stored.HISTORY))
    if not stored.UNFINISHED.exists():
        asyncio.run(make_unfinished(stored.UNFINISHED))
    write(stored.FIXTURES / "declared.json", surface.declared())
