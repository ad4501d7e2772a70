"""URLs that go on the wire as they were written.

Left to itself, yarl would decode `%3B`, `%2C` and the like, and so turn a value into syntax.
"""

import re
from functools import lru_cache
from urllib.parse import quote, urljoin, urlsplit

from yarl import URL

_MAX_CHARACTERS = 1 << 16
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# What a browser leaves as it is, in each part.
_IN_PATH = "!$%&'()*+,/:;=@[\\]^|"
_IN_QUERY = f"{_IN_PATH}?`{{}}"
_IN_FRAGMENT = f"{_IN_PATH}#?{{}}"


def parse_url(text: str) -> URL:
    """Encodes only what a URL cannot hold, and leaves out a user and password. Raises ValueError."""
    parts = urlsplit(_checked(text))
    return URL.build(
        scheme=parts.scheme,
        authority=_authority(parts.scheme, parts.netloc),
        path=quote(_without_dots(parts.path), _IN_PATH),
        query_string=quote(parts.query, _IN_QUERY),
        fragment=quote(parts.fragment, _IN_FRAGMENT),
        encoded=True,
    )


def joined(base: URL, link: str) -> URL:
    return parse_url(urljoin(str(base), _checked(link)))


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


def _checked(text: str) -> str:
    if len(text) > _MAX_CHARACTERS or _CONTROL.search(text):
        raise ValueError("The URL is too long, or holds a control character.")
    return text


@lru_cache(256)
def _authority(scheme: str, netloc: str) -> str:
    """In lower case and ASCII, with no port that the scheme implies."""
    if not netloc:
        return ""
    url = URL(f"{scheme}://{netloc.rpartition('@')[2]}")
    return (url.with_port(None) if url.is_default_port() else url).raw_authority


def _without_dots(path: str) -> str:
    if "/." not in path:
        return path
    kept: list[str] = []
    for segment in path.split("/"):
        if segment == ".." and len(kept) > 1:
            kept.pop()
        elif segment not in (".", ".."):
            kept.append(segment)
    return "/".join(kept)
