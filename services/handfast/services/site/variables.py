"""`${NAME}` and `${file:PATH}` in the values of `deploy.yaml`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from handfast.contracts.refusal import Refusal
from handfast.services.site.files import read_bytes
from handfast.services.site.local_path import counted_from

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\{{(?:(?P<name>{_NAME})|file:(?P<file>(?:\$\{{{_NAME}\}}|[^{{}}])+))\}}")
_SCHEME = "(?!nats:|tls:|sqlite:)[A-Za-z][A-Za-z0-9+.-]*://"  # The URLs left out are never percent-decoded.


@dataclass(frozen=True, eq=False)
class Unset:
    """Stands in for a setting whose variable has no value here. Any use of it raises the refusal that says so.

    Leaving the setting out instead would let its default, or another login, take its place.
    """

    refusal: Refusal

    def refuse(self, *_: object) -> NoReturn:
        raise Refusal.of(self.refusal.reason)

    __getattr__ = __getitem__ = __iter__ = __fspath__ = __str__ = refuse


def expand(text: str, folder: Path) -> str:
    """The text with each reference replaced. A file's path counts from `folder`."""
    if not _REFERENCE.search(text):
        return text  # Still a `Plain`, if it was one.
    done, end = "", 0
    for reference in _REFERENCE.finditer(text):
        done, end = done + text[end : reference.start()], reference.end()
        if reference["name"]:
            value = variable(reference["name"])
        else:
            value = _secret_in(Path(expand(reference["file"], folder)), folder)
        done += _as_data(value, before=done, after=_REFERENCE.sub("", text[end:]))
    return done + text[end:]


def variable(name: str) -> str:
    """From the environment, or else from a file, as containers and systemd hand secrets over."""
    if name in os.environ:
        return os.environ[name]
    if named := os.environ.get(f"{name}_FILE"):
        return _secret_in(Path(named))
    if (credentials := os.environ.get("CREDENTIALS_DIRECTORY")) and os.access(Path(credentials, name), os.F_OK):
        return _secret_in(Path(credentials, name))
    raise Refusal("config.unset_variable", f"the environment variable {name} is not set.", "Set it, and try again.")


def _secret_in(path: Path, folder: Path = Path()) -> str:
    remedy = "Put the secret there, readable by this user, and try again."
    try:
        secret = read_bytes(counted_from(folder, path)).decode("utf-8-sig").rstrip("\r\n")
    except Refusal as refusal:
        raise Refusal("config.secret_file", refusal.cause, remedy) from None
    except ValueError:
        raise Refusal("config.secret_file", f"{path} is not a file of UTF-8 text.", remedy) from None
    if not secret:
        raise Refusal("config.secret_file", f"{path} is empty.", remedy)
    return secret


def _as_data(value: str, *, before: str, after: str) -> str:
    """Percent-encoded, if it stands in a URL's user, password or query value."""
    if re.fullmatch(rf"{_SCHEME}[^/?#]*", before) and re.match(r"[^/?#]*@", after):
        holds_both = before.endswith("://") and after.startswith("@")
        return quote(os.fsencode(value), safe=":" if holds_both else "")
    if re.fullmatch(rf"{_SCHEME}[^?#]*\?([^#]*&)?[^&=#]+=[^&#]*", before):
        return quote(os.fsencode(value), safe="")
    return value
