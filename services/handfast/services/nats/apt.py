"""Unpacks `nats-server` from a Debian or Ubuntu archive, without root, leaving apt's own state alone."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")


class Archive(NamedTuple):
    name: str
    installed: str  # The suite that this machine runs, by which its mirror is recognised.
    suite: str
    component: str
    keyring: str


def archive_for(release: Mapping[str, str]) -> Archive | None:
    """This machine's own suite or, where that one's server is too old, the first with 2.10."""
    installed = release.get("VERSION_CODENAME", "")
    major = int(release.get("VERSION_ID", "99").partition(".")[0]) if release.get("ID") in _DISTRIBUTIONS else 0
    if not major or not installed:
        return None
    first_major, first_suite, component = _DISTRIBUTIONS[release["ID"]]
    suite = installed if major >= first_major else first_suite
    keyring = f"/usr/share/keyrings/{release['ID']}-archive-keyring.gpg"
    return Archive(f"{release['ID'].title()} {suite}", installed, suite, component, keyring)


_DISTRIBUTIONS = {"debian": (13, "trixie", "main"), "ubuntu": (24, "noble", "universe")}


def unpack_server(archive: Archive, target: Path) -> None:
    """Raises OSError, with apt's own last words, if no mirror that this machine uses has it."""
    listed = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)")
    sources = [line.split() for line in listed.splitlines()]
    suites = (archive.installed, "stable", "oldstable")
    mirrors = dict.fromkeys(source[0] for source in sources if len(source) == 2 and source[1] in suites)
    failure = OSError(f"apt lists no mirror for {archive.installed}")
    target.parent.mkdir(parents=True, exist_ok=True)
    for mirror in mirrors:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            try:
                _download(archive, mirror, Path(scratch)).replace(target)
                return
            except OSError as error:
                failure = error
    raise failure


def _download(archive: Archive, mirror: str, scratch: Path) -> Path:
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "empty").mkdir()
    (scratch / "status").touch()
    source = f"deb [signed-by={archive.keyring}] {mirror} {archive.suite} {archive.component}\n"
    (scratch / "sources.list").write_text(source)
    # The machine's proxies and credentials still apply. Its hooks, which tidy system folders, do not.
    (scratch / "apt.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in _HOOKS))
    private = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": scratch / "empty",
        "Dir::Etc::Preferences": scratch / "status",
        "Dir::Etc::PreferencesParts": scratch / "empty",
        "Dir::State": scratch,
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::Status": scratch / "status",
        "Dir::Cache": scratch,
        "APT::Default-Release": "",
        "APT::Get::AllowUnauthenticated": "false",
        "APT::Sandbox::User": "root",  # Only matters when run as root: `_apt` cannot write here.
        "APT::Update::Error-Mode": "any",
        "Acquire::AllowInsecureRepositories": "false",
        "Acquire::Languages": "none",
    }
    apt = [
        "apt-get",
        "-qq",
        "-c",
        str(scratch / "apt.conf"),
        *(f"-o{name}={to}" for name, to in private.items()),
    ]
    _run(*apt, "update")
    _run(*apt, "download", "nats-server", cwd=scratch)
    for package in scratch.glob("nats-server_*.deb"):
        _run("dpkg-deb", "--extract", str(package), str(scratch / "root"))
    return scratch / "root/usr/sbin/nats-server"


def _run(*command: str, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
    if done.returncode:
        raise OSError((done.stderr.strip().splitlines() or [f"{command[0]} failed"])[-1].rstrip("."))
    return done.stdout
