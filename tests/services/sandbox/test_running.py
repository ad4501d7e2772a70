"""The protocol, the outputs, and the end of the code."""

import asyncio
import fcntl
import json
import pickle
import stat
import subprocess
import sys
import tracemalloc
import venv

import pytest

from handfast.contracts.code.artifacts import artifact_ref
from handfast.contracts.code.manifest import Manifest, dig
from handfast.services.sandbox import environment_digest, unpacked
from handfast.services.site.code_settings import CodeSettings
from tests.support.deployment import eventually
from tests.support.sealed import PYTHON, run, running, sealed

VERIFICATION = '{"outcome": "verified", "oracle_tier": 2}'


async def test_openadapts_archives_run_unchanged(vectors):
    process = vectors / "openadapt/process-v1"
    theirs = json.loads((process / "runs/verified/children/check/input.json").read_text())
    reference = theirs["verify_parse_table"]["artifact_ref"]

    def code(name):
        manifest = Manifest.model_validate_json((process / name / "manifest.json").read_bytes())
        return (process / name / "source.zip").read_bytes(), manifest

    async with running(code("parse"), patient_id=theirs["patient_id"]) as parsed:
        table = parsed.outputs["table"]
        ours = artifact_ref(
            content_digest=dig(table.read_bytes()),
            size_bytes=table.stat().st_size,
            media_type="text/plain",
            output_name="table",
            execution_id=reference["producer_execution_id"],
            created_at=reference["created_at"],
        )
        given = {"artifact_ref": ours, "local_path": table}
        checked = await run(code("check"), patient_id=theirs["patient_id"], verify_parse_table=given)
    assert ours == reference
    assert checked.ok and checked.verification.artifact_digests == (reference["content_digest"],)


async def test_code_gets_only_the_protocols_variables_and_the_secrets_that_it_names(profile, monkeypatch):
    monkeypatch.setenv("EMR_PASSWORD", "of-the-service")
    script = '(out / "env").write_text(json.dumps([dict(os.environ), sys.stdin.read(), sys.flags.isolated]))'
    code = sealed(script, {"env": "env"}, isolation_profile=profile, secret_names=["salt"])
    async with running(code, CodeSettings(allow_trusted=True, secrets={"salt": "s", "other": "o"})) as finished:
        variables, stdin, isolated = json.loads(finished.outputs["env"].read_text())
    protocol = {"OPENADAPT_PROCESS_INPUT", "OPENADAPT_PROCESS_OUTPUT", "PYTHONIOENCODING"}
    assert variables.keys() - {"LC_CTYPE", "PWD"} == protocol | {"HANDFAST_SECRET_salt"}
    assert (variables["HANDFAST_SECRET_salt"], stdin, isolated) == ("s", "", 1)


async def test_what_failing_code_says_reaches_only_the_detail():
    finished = await run(sealed('print("x" * 3_000_000); sys.exit("y" * 9000 + given["mrn"])'), mrn="MRN-77")
    assert (finished.ok, finished.summary) == (False, "The code exited with status 1.")
    assert finished.detail.endswith("MRN-77\n") and len(finished.detail) == 4096
    assert "MRN-77" not in repr(finished)


@pytest.mark.parametrize(
    ("script", "summary"),
    [
        ("", "did not write its output claim"),
        ('(out / "a").mkdir(); (out / "a/claim").symlink_to(given["file"])', "other than a plain file"),
        ('(out / "a").symlink_to(os.path.dirname(given["file"]))', "other than a plain file"),
        ('(out / "a").mkdir(); os.mkfifo(out / "a/claim")', "other than a plain file"),
        ('(out / "a/claim").mkdir(parents=True)', "other than a plain file"),
        ('(out / "a").mkdir(); (out / "a/claim").write_text("12345678901")', "wrote over 10 bytes"),
    ],
)
async def test_an_output_must_be_a_plain_file_within_its_limit(tmp_path, script, summary):
    (tmp_path / "claim").write_text("outside")
    finished = await run(sealed(script, {"claim": "a/claim"}, output_limit_bytes=10), file=tmp_path / "claim")
    assert not finished.ok and summary in finished.summary and not finished.outputs
    assert (tmp_path / "claim").read_text() == "outside"


async def test_an_output_may_fill_its_limit_and_an_optional_one_may_be_absent():
    archive, manifest = sealed('(out / "a").write_text("1234567890")', {"a": "a", "b": "b"}, output_limit_bytes=10)
    outputs = (manifest.outputs[0], manifest.outputs[1].model_copy(update={"required": False}))
    finished = await run((archive, manifest.model_copy(update={"outputs": outputs})))
    assert finished.ok and list(finished.outputs) == ["a"]


@pytest.mark.parametrize(
    ("text", "outputs", "tier"),
    [(VERIFICATION, {}, 2), (VERIFICATION, {"v": "verification.json"}, 2), ("[" * 9999, {}, None), ("{}", {}, None)],
    ids=["undeclared", "declared", "malformed", "incomplete"],
)
async def test_a_verification_is_read_if_it_is_valid(text, outputs, tier):
    finished = await run(sealed('(out / "verification.json").write_text(given["text"])', outputs), text=text)
    assert finished.ok and (finished.verification and finished.verification.oracle_tier) == tier


@pytest.mark.slow
async def test_a_500_mb_output_is_never_read_into_memory():
    script = """
        with (out / "big").open("wb") as file:
            for _ in range(500):
                file.write(b"x" * 10**6)
    """
    code = sealed(script, {"big": "big"}, output_limit_bytes=500 * 10**6, memory_limit_mb=64, timeout_seconds=250)
    tracemalloc.start()
    try:
        async with running(code) as finished:
            assert finished.ok and finished.outputs["big"].stat().st_size == 500 * 10**6
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


async def test_a_sandbox_is_private_runs_once_and_leaves_nothing(temporary):
    script = """
        os.chdir(out)
        for _ in range(1500):
            os.mkdir("d"); os.chdir("d")
        os.chmod(out / "d", 0)
    """
    async with unpacked(*sealed(script), CodeSettings()) as sandbox:
        assert [stat.S_IMODE(path.stat().st_mode) for path in temporary.iterdir()] == [0o700]
        await run(sealed())  # Its search for abandoned folders must spare this one.
        assert sandbox.inputs.is_dir()
        await sandbox.run(b"{}")
        with pytest.raises(RuntimeError):
            await sandbox.run(b"{}")
    assert not list(temporary.iterdir())


def holding_a_lock(folder, profile, spawn, linger=True):
    """Code that holds a lock, itself or in a detached child, for as long as it lives."""
    script = f"""
        import fcntl
        lock = open(os.environ["HANDFAST_MOUNT_shared"] + "/lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.write("held"); lock.flush()
        if {spawn} and os.fork() == 0:
            os.setsid()
            time.sleep(200)
        time.sleep({200 * linger})
    """
    permissions = {"allow_process_spawn": spawn, "writable_mounts": ["shared"], "timeout_seconds": 200}
    settings = CodeSettings(allow_trusted=True, mounts={"shared": folder})
    return sealed(script, isolation_profile=profile, **permissions), settings


def has_started(folder):
    return (folder / "lock").exists() and (folder / "lock").read_text()


def has_ended(folder):
    with (folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.parametrize("spawn", [False, True])
async def test_cancelling_ends_the_code(tmp_path, temporary, profile, spawn):
    task = asyncio.create_task(run(*holding_a_lock(tmp_path, profile, spawn)))
    await asyncio.to_thread(eventually, lambda: has_started(tmp_path))
    assert not has_ended(tmp_path)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    eventually(lambda: has_ended(tmp_path))
    assert not list(temporary.iterdir())


async def test_what_code_spawns_ends_with_it(tmp_path, profile):
    assert (await run(*holding_a_lock(tmp_path, profile, spawn=True, linger=False))).ok
    eventually(lambda: has_ended(tmp_path))


SERVICE = """
import asyncio, pickle, sys
from tests.support.sealed import run
asyncio.run(run(*pickle.load(sys.stdin.buffer)))
"""


@pytest.mark.parametrize("spawn", [False, True])
async def test_code_dies_with_a_killed_service_and_the_next_run_clears_up(tmp_path, temporary, profile, spawn, request):
    command = [sys.executable, "-c", SERVICE]
    with subprocess.Popen(command, cwd=request.config.rootpath, stdin=subprocess.PIPE) as service:
        try:
            service.stdin.write(pickle.dumps(holding_a_lock(tmp_path, profile, spawn)))
            service.stdin.close()
            eventually(lambda: has_started(tmp_path))
            assert not has_ended(tmp_path)
        finally:
            service.kill()
    eventually(lambda: has_ended(tmp_path))
    assert list(temporary.iterdir())
    await run(sealed())
    assert not list(temporary.iterdir())


async def test_the_environment_is_that_of_the_interpreter_that_runs_the_code(tmp_path):
    def environment(name, version):
        venv.create(tmp_path / name, symlinks=True)
        packages = next((tmp_path / name).glob("lib/*/site-packages"))
        (packages / "tariff.py").write_text(f"VERSION = {version!r}")
        (packages / "tariff.dist-info").mkdir()
        (packages / "tariff.dist-info/METADATA").write_text(f"Name: Fee_Tariff\nVersion: {version}\n")
        (tmp_path / name / "key.pem").touch()
        return CodeSettings(python=tmp_path / name / "bin/python")

    first, same, other = environment("a", "1.0"), environment("b", "1.0"), environment("c", "2.0")
    documented = {
        "schema_version": "handfast.code-environment/v1",
        "implementation": sys.implementation.name,
        "version": PYTHON,
        "distributions": {"fee-tariff": "1.0"},
    }
    assert environment_digest(first) == environment_digest(same) == dig(documented) != environment_digest(other)
    assert environment_digest(CodeSettings(runtime_environment_digest=dig(b"stated"))) == dig(b"stated")
    script = "import tariff; sys.exit(f\"{tariff.VERSION} {os.path.exists(sys.prefix + os.sep + given['key'])}\")"
    assert (await run(sealed(script), other, key="key.pem")).detail == "2.0 False\n"
