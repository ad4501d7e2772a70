"""A `database` in `deploy.yaml`: as each database's own tools spell it, turned into SQLAlchemy's spelling."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl, unquote, urlencode

from pydantic import AfterValidator, ValidationInfo

from handfast.services.site.local_path import beside_config

SQLITE = "sqlite:///"
MYSQL = "mysql+pymysql://"
_POSTGRESQL = "postgresql+psycopg://"

_URL = re.compile(
    r"(?P<scheme>[\w+]+)://(?P<user>[^:/]*(?::[^@]*)?@)?(?P<hosts>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:@\[\]]*))(?::(?P<port>[0-9]{1,5}))?")
_MYSQL_FILES = ("ssl_ca", "ssl_cert", "ssl_key", "unix_socket")
# Others, such as `autocommit` and `local_infile`, would undo what a read or an action promises.
_MYSQL_OPTIONS = {
    "charset": "utf8|utf8mb4",
    "connect_timeout": "[1-9][0-9]{0,3}",
    "ssl_mode": "disabled|preferred|required|verify_ca|verify_identity",
    **dict.fromkeys(_MYSQL_FILES, ".+"),
}


def _database_url(url: str, info: ValidationInfo) -> str:
    if url.startswith(SQLITE):
        if not url.rpartition("/")[2].strip():
            raise ValueError("it names no file; write it like sqlite:///emr.db")
        return f"{SQLITE}{beside_config(Path(url.removeprefix(SQLITE)), info)}"
    parts = _URL.fullmatch(url)
    if parts and re.fullmatch(r"postgres(ql)?(\+psycopg)?", parts["scheme"]):
        return _postgresql(parts)
    if parts and re.fullmatch(r"(mysql|mariadb)(\+pymysql)?", parts["scheme"]):
        return _mysql(parts, info)
    raise ValueError(
        "it should be like sqlite:///emr.db, postgresql://user:password@host/emr or mysql://user:password@host/emr"
    )


def _postgresql(parts: re.Match[str]) -> str:
    if not re.search("[,%]", parts["hosts"]):
        return _POSTGRESQL + parts.string.partition("://")[2]
    # SQLAlchemy takes several hosts, or a socket's folder, only in the query.
    hosts = [_host(each) for each in parts["hosts"].split(",")]
    given = dict(parse_qsl(parts["query"] or ""))
    query = {"host": ",".join(unquote(host["ipv6"] or host["name"]) for host in hosts)}
    query["port"] = ",".join(host["port"] or given.get("port", "5432") for host in hosts)
    if len(hosts) > 1:  # A standby can lack a record that is already saved.
        query["target_session_attrs"] = given.get("target_session_attrs", "primary")
    return f"{_POSTGRESQL}{parts['user'] or ''}{parts['path']}?{urlencode(given | query)}"


def _mysql(parts: re.Match[str], info: ValidationInfo) -> str:
    if "," in parts["hosts"]:
        raise ValueError("a MySQL URL takes one host; name the primary, or a proxy in front of it")
    _host(parts["hosts"])
    options = {name.replace("-", "_"): setting for name, setting in parse_qsl(parts["query"] or "")}
    for name, setting in options.items():
        if name not in _MYSQL_OPTIONS:  # It is not repeated, in case it is a stray part of a password.
            raise ValueError(f"after its `?`, a MySQL URL takes only {', '.join(_MYSQL_OPTIONS)}")
        if not re.fullmatch(_MYSQL_OPTIONS[name], setting.lower()):
            wanted = "a whole number of seconds" if name == "connect_timeout" else _MYSQL_OPTIONS[name]
            raise ValueError(f"its `{name}` should be {wanted.replace('|', ' or ')}")
        options[name] = str(beside_config(Path(setting), info)) if name in _MYSQL_FILES else setting.lower()
    return f"{MYSQL}{parts['user'] or ''}{parts['hosts']}{parts['path']}?{urlencode(options)}".removesuffix("?")


def mysql_options(url: str) -> dict[str, str]:
    return dict(parse_qsl(parts["query"] or "")) if (parts := _URL.fullmatch(url)) else {}


def _host(text: str) -> re.Match[str]:
    if host := _HOST.fullmatch(text):
        return host
    raise ValueError("a host should be like db.example.org:5432 or [::1]:5432; in a password, write `@` as %40")


DatabaseUrl = Annotated[str, AfterValidator(_database_url)]
