"""What goes in each host's folder."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import yaml

from handfast.contracts.admission import Signers
from handfast.contracts.documents import Plain
from handfast.contracts.encoding import Model
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import PublicHalf, Role, Trust, qualifier_entry
from handfast.operations.deployment.keys import public_half
from handfast.operations.deployment.topology import servers
from handfast.operations.deployment.topology.certificates import Identity
from handfast.operations.deployment.topology.model import AUTHORITY, OPERATOR, STAGING, Topology
from handfast.operations.deployment.topology.rights import User
from handfast.services.site import roster
from handfast.services.site.certificates import certificates_in
from handfast.services.site.files import check_writable, explained, read_bytes, read_json, write_bytes
from handfast.services.site.keyring import RUN_KEYS_SECRET, check_fit_for_production

_HEADING = "# Written by `handfast topology`. Change the topology file and run that again; edits here are lost.\n"
_STAGING_CONFIG = """\
# Qualify bundles here, against test copies of your systems. The sites trust what this folder's qualifier signs.
schema_version: handfast.deploy/v1
data_dir: .
approval: not_gated
systems: {}
"""
_PATIENCE_S = 900
_RESTORE = "Restore it from your backup of this folder."


class _Secrets(Model):
    """What a later run needs in order to agree with the hosts. It holds no key that signs events."""

    schema_version: Literal["handfast.authority/v1"] = "handfast.authority/v1"
    authority: str
    run_keys: str
    passwords: dict[str, str] = {}
    identities: dict[str, str] = {}


class Draft:
    """Every file is worked out before the first is written, so a refusal changes nothing."""

    def __init__(self, topology: Topology, out: Path) -> None:
        self._topology, self._out, self._now = topology, out, datetime.now(UTC)
        self._files: dict[str, bytes] = {}
        self._trusting: list[str] = []
        self._holders: set[tuple[Role, str]] = set()
        self._passwords: dict[str, str] = {}
        self._identities: dict[str, str] = {}
        check_writable(out)
        if (out / AUTHORITY).exists():
            self._kept = read_json(_Secrets, out / AUTHORITY / "secrets.json", _RESTORE)
            self._trust = read_json(Trust, out / OPERATOR / "trust.json", _RESTORE)
        elif out.exists() and any(out.iterdir()):
            cause = f"{out} is not empty, and has no {AUTHORITY} folder from an earlier run."
            raise Refusal("topology.not_empty", cause, "Name a new folder, or put that one back.")
        else:
            self._kept = _Secrets(authority=_pem(Identity.authority(self._now)), run_keys=secrets.token_hex(32))
            self._trust = Trust(keys={}, qualification=self._add_staging())
        self._authority = self._identity_in(self._kept.authority)
        self._add_hub()
        self._add_sites()
        self._add_clients()
        self._add_rosters()
        if topology.production:
            check_fit_for_production(self._trust)

    def write(self) -> tuple[Path, ...]:
        """Returns the files that changed."""
        trust = _json(self._trust.model_dump(mode="json"))
        kept = self._kept.model_copy(update={"passwords": self._passwords, "identities": self._identities})
        # The record of what exists goes last: a run that is cut short must not leave a trusted key unwritten.
        files = self._files | {f"{name}/trust.json": trust for name in sorted(self._trusting, key=OPERATOR.__eq__)}
        files[f"{AUTHORITY}/secrets.json"] = _json(kept.model_dump())
        return tuple(sorted(self._out / name for name, data in files.items() if self._put(self._out / name, data)))

    @property
    def unused_keys(self) -> dict[str, str]:
        unused = {name: key for name, key in self._trust.keys.items() if (key.role, key.holder) not in self._holders}
        return {name: f"{key.role} key of {key.holder}" for name, key in unused.items()}

    def _add_hub(self) -> None:
        # One key for all nodes: steps permitted under different admission keys cannot run side by side.
        for role in (Role.ADMISSION, Role.RECEIPT):
            self._add_key(role, "hub", self._topology.hub)
        archive = self._topology.settings.get("archive")
        for place, (name, node) in enumerate(self._topology.hub.items()):
            # The first node keeps the schedule, so that the archive is one folder.
            own = self._replicas | ({"archive": {"dir": archive["dir"]}} if archive and place else {})
            self._add_conf(name, servers.hub_conf(self._topology, name, self._password))
            self._add_host(name, servers.hub_users(self._topology, name), self._hub_urls, [node.address], own)

    def _add_sites(self) -> None:
        for name, site in self._topology.sites.items():
            for role in (Role.EXECUTOR, Role.VERIFIER):
                if site.keys is not None:
                    self._add_own_key(role, name, getattr(site.keys, role))
                self._add_key(role, name, [name], sorted(site.systems))
            self._add_conf(name, servers.site_conf(self._topology, name, self._password))
            users, own = servers.site_users(self._topology, name), site.settings | {"systems": site.systems}
            self._add_host(name, users, [f"tls://127.0.0.1:{site.port}"], ["127.0.0.1"], own)

    def _add_clients(self) -> None:
        for user in servers.client_users(self._topology):
            for role in user.roles:
                self._add_key(role, user.name, [user.name])
            if Role.SUBMITTER in user.roles:
                self._files[f"{user.name}/keys/{RUN_KEYS_SECRET}"] = f"{self._kept.run_keys}\n".encode()
            own: Mapping[str, Any] = self._replicas if Role.OPERATOR in user.roles else {}
            if gateway := self._topology.gateways.get(user.name):
                own = {"gateway": gateway.model_dump(exclude={"address"}, exclude_unset=True)}
            serves_at = [gateway.address] if gateway and gateway.address else []
            self._add_host(user.name, {None: user}, self._hub_urls, serves_at, own)
        for name in self._topology.monitors:
            self._add_config(name, self._hub_urls, [], {"credentials": self._login(name)})

    def _add_rosters(self) -> None:
        """The hub watches over everyone. A site knows the hub's certificates, to say why its link is down."""
        topology, cert = self._topology, servers.TLS_FILES["cert"]
        issued = {
            name: certificates_in(self._files[f"{name}/{cert}"], f"{cert} in its folder")[0]
            for name in self._identities
        }
        services = [
            (service, system)
            for site in topology.sites.values()
            for system, sides in site.systems.items()
            for service, side in (("executor", "act"), ("verifier", "read"))
            if sides.get(side) is not None
        ]
        at_hub = roster.Roster(services=sorted(set(services)), certificates=issued.values())
        at_site = roster.Roster(at_a_site=True, certificates=[issued[name] for name in topology.hub])
        for name, known in (dict.fromkeys(topology.hub, at_hub) | dict.fromkeys(topology.sites, at_site)).items():
            self._files[f"{name}/{roster.FILE}"] = _json(known.model_dump(mode="json"))

    def _put(self, path: Path, data: bytes) -> bool:
        if path.exists() and read_bytes(path, 64 << 20) == data:
            return False
        with explained(path, "write"):
            (self._out / path.relative_to(self._out).parts[0]).mkdir(mode=0o700, parents=True, exist_ok=True)
        write_bytes(path, data, private=path.name not in ("trust.json", "ca.pem", "cert.pem"))
        return True

    @property
    def _hub_urls(self) -> list[str]:
        return [f"tls://{node.at(node.port)}" for node in self._topology.hub.values()]

    @cached_property
    def _defaults(self) -> dict[str, object]:
        """Hosts that were written without one keep their ways, until the topology file asks."""
        earlier = self._out / OPERATOR / "deploy.yaml"
        defaults = {"patience": _PATIENCE_S, "keep_bundles": True}
        written = read_bytes(earlier) if earlier.exists() else None
        return {name: value for name, value in defaults.items() if written is None or f"\n{name}:".encode() in written}

    @property
    def _replicas(self) -> dict[str, int]:
        return {"replicas": len(self._topology.hub)}

    def _password(self, name: str) -> str:
        # A letter first: the server's parser reads some leading digits as a number.
        return self._passwords.setdefault(name, self._kept.passwords.get(name) or f"p{secrets.token_hex(24)}")

    def _login(self, name: str) -> dict[str, str]:
        return {"user": name, "password": self._password(name)}

    def _add_staging(self) -> Signers:
        """A deployment of its own, which shares nothing with the others but their trust in its qualifier."""
        keys = {name: PrivateKey.generate() for name in (*Role, "qualifier")}
        trust = Trust(keys={}, qualification=Signers(qualifier_entry(keys["qualifier"], development=False)))
        for role in Role:
            trust = trust.with_key(public_half(keys[role], role=role, holder=STAGING, development=True))
        self._files |= {f"{STAGING}/keys/{name}.pem": key.to_pem() for name, key in keys.items()} | {
            f"{STAGING}/keys/{RUN_KEYS_SECRET}": f"{secrets.token_hex(32)}\n".encode(),
            f"{STAGING}/trust.json": _json(trust.model_dump(mode="json")),
            f"{STAGING}/deploy.yaml": _STAGING_CONFIG.encode(),
        }
        return trust.qualification

    def _add_key(self, role: Role, holder: str, folders: Iterable[str], systems: Sequence[str] | None = None) -> None:
        """A holder's first key is made here. Its later ones come from rotation, on its own host."""
        self._holders.add((role, holder))
        held = {name: key for name, key in self._trust.keys.items() if (key.role, key.holder) == (role, holder)}
        if not held:
            key = PrivateKey.generate()
            self._files |= {f"{folder}/keys/{role}.pem": key.to_pem() for folder in folders}
            self._trust = self._trust.with_key(public_half(key, role=role, holder=holder, systems=systems))
        elif systems is not None:  # A site may gain a system. It keeps one that it lost, or its past events would fail.
            wider = {
                name: key.model_copy(update={"systems": tuple(sorted({*key.systems, *systems}))})
                for name, key in held.items()
                if key.systems is not None
            }
            self._trust = self._trust.model_copy(update={"keys": self._trust.keys | wider})

    def _add_own_key(self, role: Role, site: str, path: Path) -> None:
        half = read_json(PublicHalf, path, f"Ask the site for what `handfast keys new {role}` printed.")
        if half.role != role:
            raise Refusal("key.bad_role", f"{path} holds a {half.role} key.", f"Name the site's {role} key.")
        known = self._trust.keys.get(half.id)
        if known is None or (known.role, known.holder) != (role, site):
            # The topology says what a key may do. The file's own word on that is the site's.
            terms = {"holder": site, "systems": tuple(sorted(self._topology.sites[site].systems))}
            self._trust = self._trust.with_key(half.model_copy(update=terms))

    def _add_conf(self, name: str, conf: servers.Conf) -> None:
        self._files[f"{name}/nats.conf"] = _HEADING.encode() + _json(conf)

    def _add_host(
        self,
        name: str,
        users: Mapping[Role | None, User],
        urls: list[str],
        serves_at: list[str],
        own: Mapping[str, Any],
    ) -> None:
        services = {str(role): self._login(user.name) for role, user in users.items() if role}
        logins = {"credentials": self._login(users[None].name)} | (
            {"service_credentials": services} if services else {}
        )
        shared = {"data_dir": ".", "production": True, **self._defaults, **self._topology.settings}
        self._add_config(name, urls, serves_at, {**logins, **shared, **own})
        self._trusting.append(name)

    def _add_config(self, name: str, urls: list[str], serves_at: list[str], settings: Mapping[str, Any]) -> None:
        document = {"schema_version": "handfast.deploy/v1", "nats": urls, "tls": servers.TLS_FILES, **settings}
        document.setdefault("systems", {})
        self._files[f"{name}/deploy.yaml"] = (_HEADING + yaml.dump(document, Dumper=_Dumper, sort_keys=False)).encode()
        self._add_tls(name, serves_at)

    def _add_tls(self, name: str, serves_at: list[str]) -> None:
        identity = self._identity_in(self._kept.identities[name]) if name in self._kept.identities else None
        if identity is None or not identity.still_serves(serves_at, self._now):
            identity = self._authority.issue(name, serves_at, self._now)
        self._identities[name] = _pem(identity)
        pems = {"ca": self._authority.certificate_pem, "cert": identity.certificate_pem, "key": identity.key_pem}
        self._files |= {f"{name}/{servers.TLS_FILES[part]}": pem for part, pem in pems.items()}

    def _identity_in(self, pem: str) -> Identity:
        try:
            return Identity.parse(pem.encode())
        except ValueError:
            raise Refusal("file.invalid", f"A certificate in {self._out / AUTHORITY} is damaged.", _RESTORE) from None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_plain(self, text: Plain) -> yaml.ScalarNode:
        """What was typed without quotes is written without them."""
        return self.represent_scalar(self.resolve(yaml.ScalarNode, text, (True, False)), str(text))  # type: ignore[no-untyped-call]


_Dumper.add_representer(Plain, _Dumper.represent_plain)


def _json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def _pem(identity: Identity) -> str:
    return (identity.certificate_pem + identity.key_pem).decode()
