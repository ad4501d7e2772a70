"""Finds a `nats-server` that is new enough, or fetches the distribution's own."""

import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.services.nats.apt import archive_for, unpack_server
from handfast.services.nats.jetstream import OLDEST_SERVER

logger = logging.getLogger("handfast")


def find_server(setting: Path | None = None) -> Path:
    if named := setting or os.environ.get("HANDFAST_NATS_SERVER"):
        if not is_usable(Path(named)):
            cause = f"{named} is not a nats-server of version 2.10 or newer."
            raise Refusal("nats.no_server", cause, "Correct `nats_server` or HANDFAST_NATS_SERVER.")
        return Path(named).absolute()
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handfast" / "nats-server"
    for candidate in (shutil.which("nats-server"), "/usr/sbin/nats-server", cached):
        if candidate and is_usable(Path(candidate)):
            return Path(candidate).absolute()
    missing = "No nats-server 2.10 or newer is installed."
    if archive := archive_for(_os_release()):
        logger.warning("%s Unpacking the signed package from %s into %s.", missing, archive.name, cached.parent)
        try:
            unpack_server(archive, cached)
        except OSError as error:
            missing += f" Unpacking the package from {archive.name} failed: {error}."
        if is_usable(cached):
            return cached
    command = "brew install nats-server" if sys.platform == "darwin" else "conda install -c conda-forge nats-server"
    raise Refusal("nats.no_server", missing, f"Install it with `{command}`.")


def is_usable(binary: Path) -> bool:
    try:
        printed = subprocess.run([binary.absolute(), "--version"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    version = re.match(rb"nats-server: v(\d+)\.(\d+)", printed)
    return version is not None and (int(version[1]), int(version[2])) >= OLDEST_SERVER


def _os_release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}
