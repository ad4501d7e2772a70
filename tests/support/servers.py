"""The current release of `nats-server`. The product's own search finds 2.10, the oldest that it supports."""

import os
import platform
from functools import cache
from pathlib import Path

import pytest

from handfast.services.nats.apt import archive_for, unpack_server
from handfast.services.nats.server_binary import is_usable

SETTING = "HANDFAST_CURRENT_NATS_SERVER"


@cache
def current_nats_server() -> Path:
    """The one that SETTING names, or else Debian unstable's, which is unpacked into the user's cache once."""
    if named := os.environ.get(SETTING):
        return Path(named).absolute()
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handfast" / "current" / "nats-server"
    if not is_usable(cached):
        release = platform.freedesktop_os_release() if platform.system() == "Linux" else {}
        archive = archive_for(release)
        if archive is None or release["ID"] != "debian":
            pytest.skip(
                f"only on Debian is a current nats-server fetched; name one, such as conda-forge's, in {SETTING}"
            )
        unpack_server(archive._replace(name="Debian unstable", suite="sid"), cached)
    return cached
