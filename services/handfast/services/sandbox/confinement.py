"""Which permissions this site can hold code to, and the orders by which `launch.py` does it."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from handfast.contracts.code.manifest import Manifest, Permissions
from handfast.contracts.refusal import Refusal
from handfast.services.sandbox.folders import Folders
from handfast.services.sandbox.interpreter import interpreter
from handfast.services.sandbox.syscalls import seccomp_filter
from handfast.services.sandbox.usage import disk_allowance
from handfast.services.site.code_settings import CodeSettings
from handfast.services.site.variables import Unset

LAUNCHER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py")))

_MAX_OPEN_FILES = 1024
# Not all of /usr or /etc: deployments keep their settings and keys under both.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/lib"),
    *("/usr/share/fonts", "/usr/share/zoneinfo", "/etc/alternatives", "/etc/ld.so.cache"),
)
_OWN_PROCESSES = ("--die-with-parent", "--unshare-user", "--unshare-pid", "--cap-drop", "ALL")
_APART = ("--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--hostname", "sealed")


def check_permitted(manifest: Manifest, settings: CodeSettings) -> None:
    """Refuse code that this site does not allow, or could not hold to its manifest."""
    permissions = manifest.permissions
    profile = permissions.isolation_profile
    if profile not in ("trusted_local", "os_sandbox"):
        raise _unenforceable(f"the profile {profile}", "Seal the code for os_sandbox.")
    if permissions.network_mode != "none":
        raise _unenforceable("a list of allowed hosts", "Leave the network to a capability, before or after the code.")
    if profile == "trusted_local" and not settings.allow_trusted:
        cause = "The code is trusted_local, so it could read and change every file that Handfast can, keys included."
        remedy = "Seal it for os_sandbox, or allow it with --allow-trusted-code or `code.allow_trusted`."
        raise Refusal("site.trusted_code", cause, remedy)
    _check_grants(permissions, settings)
    python, wanted = interpreter(settings), ".".join(manifest.runtime_version.split(".")[:2])
    if python.version != wanted:
        cause = f"The code is sealed for Python {wanted}, and this site runs it with {python.version}."
        raise Refusal("site.python", cause, "Name another interpreter in `code.python`, or seal it for this one.")
    _check_kernel()
    if _needs_namespaces(permissions):
        _bubblewrap()


def orders(manifest: Manifest, settings: CodeSettings, folders: Folders) -> bytes:
    permissions = manifest.permissions
    script, *arguments = manifest.entrypoint
    readable, writable = (
        {name: settings.mounts[name].resolve() for name in names}
        for names in (permissions.readable_mounts, permissions.writable_mounts)
    )
    limits = {"RLIMIT_DATA": permissions.memory_limit_mb << 20, "RLIMIT_CORE": 0, "RLIMIT_NOFILE": _MAX_OPEN_FILES}
    if permissions.contained:  # Other code may have good reason to add to a large file that is not an output.
        limits["RLIMIT_FSIZE"] = disk_allowance(manifest)
    view: list[str] = []
    if permissions.isolation_profile == "os_sandbox":
        view = [
            *_APART,
            *("--proc", "/proc", "--dev", "/dev"),
            *("--bind", str(folders.scratch), "/tmp", "--bind", str(folders.scratch), "/dev/shm"),
            *_bind("--ro-bind-try", [*_SYSTEM, *interpreter(settings).files]),
            *_mounts(readable.values(), writable.values()),
            *_bind("--ro-bind", [folders.source, folders.inputs, folders.input_json]),
            *_bind("--bind", [folders.outputs]),
            *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
        ]
    elif _needs_namespaces(permissions):
        view = ["--dev-bind", "/", "/", "--proc", "/proc"]
    given = {
        "parent": os.getpid(),
        "pid_file": str(folders.pid_file),
        "limits": limits,
        "filter": seccomp_filter(may_spawn=permissions.allow_process_spawn).hex(),
        "bubblewrap": view and [_bubblewrap(), *_OWN_PROCESSES, *view, "--chdir", str(folders.source)],
        "argv": [str(interpreter(settings).executable), "-I", str(folders.source / script), *arguments],
        "env": {
            "OPENADAPT_PROCESS_INPUT": str(folders.input_json),
            "OPENADAPT_PROCESS_OUTPUT": str(folders.outputs),
            "PYTHONIOENCODING": "utf-8",
            **{f"HANDFAST_MOUNT_{name}": str(path) for name, path in (readable | writable).items()},
            **{f"HANDFAST_SECRET_{name}": settings.secrets[name] for name in permissions.secret_names},
        },
    }
    return json.dumps(given).encode()


def _needs_namespaces(permissions: Permissions) -> bool:
    """Only a PID namespace makes sure that what the code spawns ends with it."""
    return permissions.isolation_profile == "os_sandbox" or permissions.allow_process_spawn


def _bind(option: str, paths: Iterable[str | Path]) -> list[str]:
    return [word for path in dict.fromkeys(map(os.path.normpath, paths)) for word in (option, path, path)]


def _mounts(readable: Iterable[Path], writable: Iterable[Path]) -> list[str]:
    """Outer folders first, so that one inside another keeps its own mode."""
    options = dict.fromkeys(readable, "--ro-bind") | dict.fromkeys(writable, "--bind")
    return [word for path in sorted(options) for word in _bind(options[path], [path])]


def _check_grants(permissions: Permissions, settings: CodeSettings) -> None:
    for name in (*permissions.readable_mounts, *permissions.writable_mounts):
        if name not in settings.mounts or not settings.mounts[name].exists():
            cause = f"The code asks for the mount {name}, which this site does not name, or which does not exist."
            raise Refusal("site.not_configured", cause, f"Set `code.mounts.{name}` in deploy.yaml.")
    for name in permissions.secret_names:
        if isinstance(secret := settings.secrets.get(name), Unset):
            secret.refuse()
        if secret is None:
            cause = f"The code asks for the secret {name}, which this site does not have."
            raise Refusal("site.not_configured", cause, f"Set `code.secrets.{name}` in deploy.yaml.")
    read_only = set(permissions.readable_mounts) - set(permissions.writable_mounts)
    if read_only and permissions.isolation_profile == "trusted_local":
        raise _unenforceable("a read-only mount for trusted_local code", "Seal the code for os_sandbox.")


@cache
def _check_kernel() -> None:
    # The filter reads clone's flags from its first argument, which is not so on every processor.
    if platform.machine() not in ("x86_64", "aarch64") or not Path("/proc/thread-self/children").exists():
        raise _unenforceable("limits on code on this system", "Run its services on Linux, on x86-64 or ARM64.")
    try:
        seccomp_filter(may_spawn=False)
    except (ImportError, OSError, RuntimeError):
        raise _unenforceable("limits on code without libseccomp", "Install it: apt install libseccomp2.") from None


@cache
def _bubblewrap() -> str:
    if not (program := shutil.which("bwrap")):
        raise _unenforceable("this code's profile without bubblewrap", "Install it: apt install bubblewrap.")
    trial = [program, *_OWN_PROCESSES, *_APART, "--ro-bind", "/", "/", "--proc", "/proc", "--", program, "--version"]
    tried = subprocess.run(trial, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if tried.returncode:
        what = f"this code's profile, because bubblewrap does not work here ({tried.stderr.strip()[:200]})"
        raise _unenforceable(what, "Let this user make user namespaces.")
    return program


def _unenforceable(what: str, remedy: str) -> Refusal:
    return Refusal("site.unenforceable", f"Handfast cannot enforce {what}.", remedy)
