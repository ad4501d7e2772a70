"""Each permission is enforced or refused. Every socket and file aimed at is the test's own."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from handfast.contracts.refusal import Refusal
from handfast.services.sandbox import check_permitted, confinement, unpacked, usage
from handfast.services.site.code_settings import CodeSettings
from tests.support.sealed import PYTHON, TRUSTING, run, sealed

ATTEMPTS = """
import socket, subprocess
def works(attempt):
    try:
        exec(attempt)
    except OSError:
        return False
    return True
print(json.dumps([attempt for attempt in given["attempts"] if works(attempt)]), file=sys.stderr)
"""


async def those_that_work(attempts, settings=TRUSTING, **permissions):
    finished = await run(sealed(ATTEMPTS, **permissions), settings, attempts=attempts)
    assert finished.ok, finished.detail
    return json.loads(finished.detail)


@pytest.mark.parametrize("spawn", [False, True])
async def test_code_has_no_network(tmp_path_factory, profile, spawn):
    folder = tmp_path_factory.mktemp("s")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(f"{folder}/stream", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        udp.bind(("127.0.0.1", 0))
        datagrams.bind(f"{folder}/datagrams")
        attempts = [
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('{folder}/stream')",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{folder}/datagrams')",
        ]
        settings = CodeSettings(allow_trusted=True, mounts={"sockets": folder})
        permissions = {"isolation_profile": profile, "allow_process_spawn": spawn, "writable_mounts": ["sockets"]}
        assert await those_that_work(attempts, settings, **permissions) == []
        subprocess.run([sys.executable, "-c", ";".join(["import socket", *attempts])], check=True)  # Unconfined.


@pytest.mark.parametrize("spawn", [False, True])
async def test_code_spawns_only_if_permitted_and_may_always_use_threads(profile, spawn):
    spawning = [
        "subprocess.run(['true'], check=True)",
        "os.fork() or os._exit(0)",
        "os.posix_spawn('/bin/true', ['true'], {})",
    ]
    threads = ["import asyncio; asyncio.run(asyncio.to_thread(print))"]
    worked = await those_that_work(spawning + threads, isolation_profile=profile, allow_process_spawn=spawn)
    assert worked == spawning * spawn + threads


async def test_sandboxed_code_sees_no_keys_data_or_home(deployment):
    key = deployment.data_dir / "keys/executor.pem"
    reads = [f"os.stat('{path}')" for path in (key, deployment.data_dir, deployment.config, Path(__file__))]
    reads.append(f"os.stat('/proc/{os.getpid()}/cwd/tests')")
    assert await those_that_work(reads, isolation_profile="trusted_local") == reads
    assert await those_that_work(reads) == []

    # Only the way to an interpreter that is installed there.
    seen = await run(sealed("sys.exit(json.dumps(next(os.walk(given['home']), [0, [], []])[1:]))"), home=Path.home())
    folders, files = json.loads(seen.detail)
    prefixes = [Path(sys.prefix), Path(sys.base_prefix), Path(tempfile.gettempdir())]
    assert not files and all(any(p.is_relative_to(Path.home() / name) for p in prefixes) for name in folders)


async def test_sandboxed_code_writes_only_its_outputs_its_scratch_and_its_writable_mounts(tmp_path):
    mounts = {"drop": tmp_path / "drop", "tariffs": tmp_path / "drop/tariffs", "other": tmp_path / "other"}
    for folder in mounts.values():
        folder.mkdir()
        (folder / "file").write_text("before")
    code = sealed(ATTEMPTS, readable_mounts=["tariffs"], writable_mounts=["drop"])
    async with unpacked(*code, CodeSettings(mounts=mounts)) as sandbox:
        (sandbox.inputs / "claim").write_text("before")
        allowed = [
            f"open('{sandbox.inputs}/claim').read()",
            "open(os.environ['HANDFAST_MOUNT_tariffs'] + '/file').read()",
            "pathlib.Path(os.environ['HANDFAST_MOUNT_drop'], 'file').write_text('after')",
            "(out / 'file').touch()",
            "import tempfile; tempfile.TemporaryFile()",
        ]
        places = [sandbox.inputs / "claim", mounts["tariffs"] / "file", "main.py", "/new", "/dev/new"]
        forbidden = [f"open('{place}', 'w')" for place in places] + [f"open('{mounts['other']}/file')"]
        finished = await sandbox.run(json.dumps({"attempts": allowed + forbidden}).encode())
    assert json.loads(finished.detail) == allowed
    assert [(folder / "file").read_text() for folder in mounts.values()] == ["after", "before", "before"]


async def test_code_is_ended_when_its_time_is_up(profile):
    finished = await run(sealed("time.sleep(200)", isolation_profile=profile, timeout_seconds=1))
    assert (finished.ok, finished.summary) == (False, "The code ran past its 1 seconds.")


@pytest.mark.parametrize(
    ("script", "summary"),
    [
        ("b'x' * (100 << 20)", "needed over 64 MB"),
        ("import mmap; m = mmap.mmap(-1, 100 << 20)\nfor _ in range(100): m.write(b'x' * 2**20)", "used over 64 MB"),
        ("os.fork(); os.fork(); kept = b'x' * (30 << 20)", "used over 64 MB"),
    ],
    ids=["allocated", "shared", "spread over processes"],
)
async def test_memory_is_limited(profile, script, summary):
    code = sealed(f"{script}\ntime.sleep(50)", isolation_profile=profile, memory_limit_mb=64, allow_process_spawn=True)
    finished = await run(code)
    assert not finished.ok and summary in finished.summary


async def test_small_code_fits_the_least_memory_that_a_manifest_can_state(profile):
    assert (await run(sealed("import hashlib, csv, decimal", isolation_profile=profile, memory_limit_mb=16))).ok


@pytest.mark.parametrize(
    ("script", "summary"),
    [
        ("for n in range(3): (out / str(n)).write_bytes(b'x' * 2**19)", "wrote over 1048576 bytes in all"),
        ("import tempfile as t\nfs = [t.TemporaryFile() for _ in 'abc']\nfor f in fs: f.truncate(2**19)", "in all"),
        ("(out / 'one').open('w').truncate(2**21)", "File too large"),
        ("for n in range(101): (out / str(n)).touch()", "made over 100 files"),
        ("for n in range(4): os.fork() or time.sleep(50)", "ran over 4 processes"),
    ],
    ids=["undeclared files", "deleted files", "one file", "many files", "many processes"],
)
async def test_totals_are_limited(monkeypatch, script, summary):
    for name, limit in {"MAX_SCRATCH_BYTES": 1 << 20, "MAX_FILES": 100, "MAX_PROCESSES": 4}.items():
        monkeypatch.setattr(usage, name, limit)
    finished = await run(sealed(f"{script}\ntime.sleep(50)", allow_process_spawn=True))
    assert not finished.ok and summary in finished.summary + finished.detail


@pytest.mark.parametrize(
    ("changes", "settings", "code"),
    [
        ({"isolation_profile": "container"}, TRUSTING, "site.unenforceable"),
        ({"isolation_profile": "virtual_machine"}, TRUSTING, "site.unenforceable"),
        ({"network_mode": "allowlist", "allowed_network_hosts": ("localhost",)}, TRUSTING, "site.unenforceable"),
        ({"isolation_profile": "trusted_local"}, CodeSettings(), "site.trusted_code"),
        ({"secret_names": ("salt",)}, TRUSTING, "site.not_configured"),
        ({"readable_mounts": ("here",)}, TRUSTING, "site.not_configured"),
        ({"writable_mounts": ("here",)}, CodeSettings(mounts={"here": Path(__file__, "no")}), "site.not_configured"),
        (
            {"isolation_profile": "trusted_local", "readable_mounts": ("here",)},
            CodeSettings(allow_trusted=True, mounts={"here": Path(__file__).parent}),
            "site.unenforceable",
        ),
        ({}, CodeSettings(python=Path(__file__)), "site.python"),
    ],
)
async def test_what_cannot_be_enforced_or_is_not_allowed_is_refused(changes, settings, code):
    archive, manifest = sealed()
    changed = manifest.model_copy(update={"permissions": manifest.permissions.model_copy(update=changes)})
    with pytest.raises(Refusal) as refused:
        await run((archive, changed), settings)
    assert refused.value.code == code


def test_only_the_minor_version_of_python_must_match():
    _, manifest = sealed()
    check_permitted(manifest.model_copy(update={"runtime_version": f"{PYTHON}.99"}), TRUSTING)
    with pytest.raises(Refusal, match="sealed for Python 3\\.10"):
        check_permitted(manifest.model_copy(update={"runtime_version": "3.10"}), TRUSTING)


@pytest.mark.parametrize("program", [None, "#!/bin/sh\necho no namespaces >&2; exit 1"], ids=["absent", "failing"])
async def test_without_a_working_bubblewrap_only_code_that_needs_none_runs(tmp_path, monkeypatch, program):
    if program:
        (tmp_path / "bwrap").write_text(program)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    confinement._bubblewrap.cache_clear()
    for permissions in ({}, {"isolation_profile": "trusted_local", "allow_process_spawn": True}):
        with pytest.raises(Refusal, match="no namespaces" if program else "without bubblewrap"):
            await run(sealed(**permissions))
    assert (await run(sealed(isolation_profile="trusted_local"))).ok
