"""The configuration of each NATS server.

Each site has an account of its own at the hub, which imports just the subjects that the site needs. So
the hub enforces a site's rights, whatever that site's own server allows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from handfast.contracts.trust import Role
from handfast.events.log.slots import NONE
from handfast.operations.deployment.topology.model import OPERATOR, Topology
from handfast.operations.deployment.topology.rights import API, User, distinct
from handfast.services.nats.bus import SERVERS_SUBJECT
from handfast.services.nats.monitor_rights import exports_to_monitors, monitor_imports, monitor_permissions
from handfast.services.nats.presence import ROLL_CALL_SUBJECT, presence_subject

Conf: TypeAlias = dict[str, Any]
Passwords: TypeAlias = Callable[[str], str]

TLS_FILES = {"ca": "tls/ca.pem", "cert": "tls/cert.pem", "key": "tls/key.pem"}

_MAIN = "HANDFAST"
_SYSTEM = "SYS"
_MONITORS = "MONITORS"
_HUB_API = "hub.API"  # No leaf link carries `$JS.API`, so it crosses under this name.
_SERVER_REPORTS = "$SYS.REQ.SERVER.PING.JSZ"
# A site hears the hub's services and its own, and no other site's.
_FROM_THE_HUB = (ROLL_CALL_SUBJECT, *(presence_subject(role, NONE) for role in (Role.ADMISSION, Role.RECEIPT)))
_TLS = {f"{name}_file": path for name, path in TLS_FILES.items()} | {"timeout": 5}
_MUTUAL_TLS = _TLS | {"verify": True}
_COMMON = {
    "max_payload": 2 << 20,  # A get wraps the largest event in base64, and a link that sees more is dropped.
    "ping_interval": "5s",  # A link that has gone silent is dialled again within about 15 seconds.
    "authorization": {"timeout": 10},
    "tls": _MUTUAL_TLS,
}


def service_users(host: str, *roles: Role, systems: tuple[str, ...] = ("*",)) -> dict[Role | None, User]:
    """A login for each of a host's services, and one for its commands, which only read."""
    users: dict[Role | None, User] = {role: User(f"{host}:{role}", (role,), systems) for role in roles}
    return users | {None: User(f"{host}:reader")}


def hub_users(topology: Topology, name: str) -> dict[Role | None, User]:
    users = service_users(name, Role.ADMISSION, Role.RECEIPT)
    # The receipt service may delete only where it has a retention period to keep.
    archives = (topology.settings.get("archive") or {}).get("older_than_days") is not None
    receipt = replace(users[Role.RECEIPT], erases="erase_after_days" in topology.settings, archives=archives)
    return users | {Role.RECEIPT: receipt}


def site_users(topology: Topology, name: str) -> dict[Role | None, User]:
    return service_users(name, Role.EXECUTOR, Role.VERIFIER, systems=tuple(topology.sites[name].systems))


def client_users(topology: Topology) -> list[User]:
    return [
        User(OPERATOR, (Role.OPERATOR,)),
        *(User(name, (Role.PERSON, Role.SUBMITTER)) for name in topology.people),
        *(User(name, (Role.SUBMITTER,)) for name in (*topology.submitters, *topology.gateways)),
    ]


def hub_conf(topology: Topology, name: str, password: Passwords) -> Conf:
    node = topology.hub[name]
    limit = {"max_file_store": round(node.store_gb * 1e9)} if node.store_gb else {}
    conf = {
        "server_name": name,
        "listen": node.listening_at(node.port),
        **_COMMON,
        "jetstream": {"store_dir": "store", "sync_interval": "always"} | limit,
        "leafnodes": {
            "listen": node.listening_at(node.leaf_port),
            "advertise": node.at(node.leaf_port),
            "tls": _MUTUAL_TLS,
        },
        "system_account": _SYSTEM,
        "accounts": _hub_accounts(topology, password),
    }
    if len(topology.hub) > 1:
        secret = password("hub:route")
        conf["cluster"] = {
            "name": "handfast",
            "listen": node.listening_at(node.cluster_port),
            "no_advertise": True,
            "tls": _MUTUAL_TLS,
            "authorization": {"user": "route", "password": secret, "timeout": 10},
            "routes": [f"nats://route:{secret}@{other.at(other.cluster_port)}" for other in topology.hub.values()],
        }
    return conf


def site_conf(topology: Topology, name: str, password: Passwords) -> Conf:
    login = f"{name}:{password(name)}"
    remote = {
        "urls": [f"tls://{login}@{node.at(node.leaf_port)}" for node in topology.hub.values()],
        "account": _MAIN,
        "tls": _TLS,
    }
    users = [_user(user, password, _at_site) for user in site_users(topology, name).values()]
    return {
        "server_name": name,
        "listen": f"127.0.0.1:{topology.sites[name].port}",
        **_COMMON,
        "leafnodes": {"remotes": [remote]},
        "accounts": {_MAIN: {"mappings": {f"{API}.>": f"{_HUB_API}.>"}, "users": users}},
    }


def _hub_accounts(topology: Topology, password: Passwords) -> Conf:
    users = [*(user for name in topology.hub for user in hub_users(topology, name).values()), *client_users(topology)]
    accounts: Conf = {}
    importers: dict[tuple[str, str], list[str]] = {}
    for name in topology.sites:
        at_site = site_users(topology, name).values()
        services = distinct(subject for user in at_site for subject in user.publishes if subject not in _FROM_THE_HUB)
        heard = [*(user.inbox for user in at_site), *_FROM_THE_HUB]
        accounts[f"SITE_{name}"] = {
            "users": [{"user": name, "password": password(name), "allowed_connection_types": ["LEAFNODE"]}],
            "imports": [*map(_service, services), *({"stream": {"account": _MAIN, "subject": s}} for s in heard)],
        }
        shared = [("service", s) for s in services if s != SERVERS_SUBJECT] + [("stream", s) for s in heard]
        for export in shared:
            importers.setdefault(export, []).append(f"SITE_{name}")
    exports = [
        {kind: subject, "accounts": names} | ({"response_type": "stream"} if ".MSG.NEXT." in subject else {})
        for (kind, subject), names in importers.items()
    ]
    if topology.monitors:
        exports += exports_to_monitors(_MONITORS)
        rights = {"allowed_connection_types": ["STANDARD"], "permissions": monitor_permissions()}
        accounts[_MONITORS] = {
            "users": [{"user": name, "password": password(name)} | rights for name in topology.monitors],
            "imports": monitor_imports(_MAIN),
        }
    return {
        _SYSTEM: {"exports": [{"service": _SERVER_REPORTS, "response_type": "stream"}]},
        _MAIN: {
            "jetstream": "enabled",
            "users": [_user(user, password) for user in users],
            "imports": [_service(SERVERS_SUBJECT)],
            "exports": exports,
        },
        **accounts,
    }


def _service(subject: str) -> Conf:
    if subject == SERVERS_SUBJECT:
        return {"service": {"account": _SYSTEM, "subject": _SERVER_REPORTS}, "to": subject}
    return {"service": {"account": _MAIN, "subject": subject}, "to": _at_site(subject)}


def _user(user: User, password: Passwords, named: Callable[[str], str] = str) -> Conf:
    permissions: Conf = {
        "publish": {"allow": [named(subject) for subject in user.publishes]},
        "subscribe": {"allow": user.subscribes},
    }
    if Role.RECEIPT in user.roles:
        permissions["allow_responses"] = True
    return {
        "user": user.name,
        "password": password(user.name),
        "allowed_connection_types": ["STANDARD"],
        "permissions": permissions,
    }


def _at_site(subject: str) -> str:
    return subject.replace(API, _HUB_API)
