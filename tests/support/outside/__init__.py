"""Software that we did not write, installed on first use and started on loopback."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from tests.support.ports import await_port, free_port

HERE = Path(__file__).parent
CACHE = Path.home() / ".cache/handfast-tests"
MEDPLUM = [f"@medplum/{name}@4.5.2" for name in ("fhir-router", "core", "definitions")]
TRYTON = ["trytond==7.0.59", "trytond-account-invoice==7.0.18", "proteus==7.0.3"]
CRM = ["django==5.2.20", "djangorestframework==3.18.3", "djangorestframework-jsonapi==8.1.0", "spyne==2.14.0", "lxml"]
TRYTON_PASSWORD = "only-for-tests"


def call(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def cached(name, build) -> Path:
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "built").touch()
    return folder


def from_conda_forge(package, program) -> Path:
    """The program on PATH, or else that of a package such as `gitea=1.25.5`."""

    def build(folder):
        assert shutil.which("micromamba"), f"Put `{program}` on PATH, or `micromamba`, which can install it."
        call("micromamba", "create", "-y", "-p", folder / "env", "--override-channels", "-c", "conda-forge", package)

    return Path(shutil.which(program) or cached(package.replace("=", "-"), build) / "env/bin" / program)


def python_with(libraries) -> Path:
    """The Python of a venv that holds them."""

    def build(folder):
        call(sys.executable, "-m", "venv", folder)
        call(folder / "bin/pip", "install", "--quiet", *libraries)

    return cached("-".join(libraries).replace("==", "-"), build) / "bin/python"


@contextmanager
def running(*argv, **options):
    with subprocess.Popen(list(map(str, argv)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def medplum():
    """Yields the base URL of an empty FHIR R4 server."""
    flags = ["--no-audit", "--no-fund", "--ignore-scripts", "--no-package-lock"]
    folder = cached("medplum-4.5.2", lambda folder: call("npm", "install", *flags, "--prefix", folder, *MEDPLUM))
    source = (HERE / "fhir_server.mjs").read_text()
    with running("node", "--input-type=module", "--eval", source, cwd=folder, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


def _build_crm(folder):
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", *CRM)


@contextmanager
def crm(database):
    """Yields the URL of a server for the table `contacts` in that SQLite file."""
    python = cached("django-rest-framework-3.18.3", _build_crm) / "bin/python"
    with running(python, HERE / "crm_server.py", database, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


def _tryton_config(folder, port=0) -> Path:
    path = folder / "trytond.conf"
    path.write_text(f"[database]\nuri = sqlite://\npath = {folder}\n[web]\nlisten = 127.0.0.1:{port}\n")
    return path


def _build_tryton(folder):
    call(sys.executable, "-m", "venv", folder / "venv")
    programs, config = folder / "venv/bin", _tryton_config(folder)
    call(programs / "pip", "install", "--quiet", *TRYTON)
    (folder / "billing.sqlite").touch()
    (folder / "password").write_text(TRYTON_PASSWORD)
    admin = [programs / "trytond-admin", "-c", config, "-d", "billing", "--email", "admin@example.org"]
    env = os.environ | {"TRYTONPASSFILE": str(folder / "password")}
    call(*admin, "-u", "account_invoice", "--activate-dependencies", env=env)
    call(programs / "python", HERE / "tryton_books.py", config)


def installed_tryton() -> Path:
    return cached("tryton-7.0.59", _build_tryton)


@contextmanager
def tryton(folder):
    """Yields the URL of a Tryton whose database is `billing.sqlite` in the folder."""
    built, port = installed_tryton(), free_port()
    shutil.copy(built / "billing.sqlite", folder)
    argv = [built / "venv/bin/trytond", "-c", _tryton_config(folder, port), "-d", "billing"]
    with running(*argv, stderr=subprocess.DEVNULL) as server:
        await_port(server, port)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def postgresql():
    """Yields the URL of an empty database."""
    with postgresql_server() as server:
        yield server.url


@contextmanager
def postgresql_server():
    """Yields its `url`, and `stop` and `start`. Leave it started."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    programs = programs or Path(shutil.which("initdb") or "initdb").parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        data, port, options = Path(folder, "data"), free_port(), {"user": user, "cwd": folder}
        call(programs / "initdb", "-D", data, "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync", **options)
        settings = f"-p {port} -h 127.0.0.1 -k {folder} -F"
        pg_ctl = partial(call, programs / "pg_ctl", "-D", data, "-w", **options)
        start = partial(pg_ctl, "-o", settings, "-l", f"{folder}/log", "start")
        stop = partial(pg_ctl, "-m", "immediate", "stop")
        start()
        try:
            yield SimpleNamespace(url=f"postgresql://tests@127.0.0.1:{port}/postgres", start=start, stop=stop)
        finally:
            stop()
