"""`topology.yaml`: the hub, the sites, and who may connect."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.documents import Misplaced, Place, load_yaml, validate
from handfast.contracts.encoding import Model, Name
from handfast.services.site.config import Settings
from handfast.services.site.files import read_bytes
from handfast.services.site.gateway_settings import GatewaySettings
from handfast.services.site.local_path import LocalPath

OPERATOR = "operator"
STAGING = "staging"
AUTHORITY = "authority"

_GENERATED = ("nats", "credentials", "service_credentials", "tls", "replicas", "data_dir", "trust", "keys", "systems")
_DNS_NAME = re.compile(r"(?!.{254})(?!.*\.\d+$)[A-Za-z0-9-]{1,63}(\.[A-Za-z0-9-]{1,63})*")


def _address(text: str) -> str:
    try:
        if not ipaddress.ip_address(text).is_unspecified:
            return text
    except ValueError:
        if _DNS_NAME.fullmatch(text):
            return text
    raise ValueError("it should be the host name or IP address that others dial, with no scheme or port")


def _folder_name(text: str) -> str:
    # Lower case, because some file systems would take two names for one folder.
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", text):
        raise ValueError("a name is up to 40 lower-case letters, digits, `-` and `_`, and starts with a letter")
    return text


def _chosen(settings: dict[str, Any]) -> dict[str, Any]:
    for name in settings.keys() & _GENERATED:
        raise Misplaced((name,), "this setting is written for you, and cannot be chosen")
    if "gateway" in settings:
        raise Misplaced(("gateway",), "other hosts would get its tokens too; put it under `gateways`")
    return settings


HostName = Annotated[str, AfterValidator(_folder_name)]
HostNames = Annotated[tuple[HostName, ...], BeforeValidator(one_or_more)]
Port = Annotated[int, Field(ge=1, le=65_535)]
Chosen = Annotated[dict[str, Any], AfterValidator(_chosen)]


class HubNode(Model):
    address: Annotated[str, AfterValidator(_address)]
    port: Port = 4222
    leaf_port: Port = 7422
    cluster_port: Port = 6222
    store_gb: float | None = Field(None, ge=0.001, le=1e6)
    """The most that its server may store. By default, three quarters of what is free each time it starts."""

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, given: Any) -> Any:
        return {"address": given} if isinstance(given, str) else given

    def at(self, port: int) -> str:
        return f"[{self.address}]:{port}" if ":" in self.address else f"{self.address}:{port}"

    def listening_at(self, port: int) -> str:
        """On every interface, since the address may be a translated one. Loopback stays loopback."""
        try:
            private = ipaddress.ip_address(self.address).is_loopback
        except ValueError:
            private = self.address == "localhost"
        return self.at(port) if private else f"0.0.0.0:{port}"


class OwnKeys(Model):
    """The public halves of keys that a site made for itself."""

    executor: LocalPath
    verifier: LocalPath


class Site(Model):
    systems: Annotated[dict[Name, dict[str, Any]], Field(min_length=1)]  # As in deploy.yaml, with `${NAME}` kept.
    port: Port = 4222
    keys: OwnKeys | None = None
    settings: Chosen = {}


class Gateway(GatewaySettings):
    """`${NAME}` in a token is kept, and read on the gateway's own host."""

    address: Annotated[str, AfterValidator(_address)] | None = None  # That callers dial. Its certificate is for this.
    tokens: Annotated[dict[Name, str], Field(min_length=1, repr=False)]


class Topology(Model):
    schema_version: Literal["handfast.topology/v1"] = "handfast.topology/v1"
    hub: dict[HostName, HubNode]
    sites: Annotated[dict[HostName, Site], Field(min_length=1)]
    people: HostNames = ()
    submitters: HostNames = ()
    gateways: dict[HostName, Gateway] = {}
    monitors: HostNames = ()
    settings: Chosen = {}

    @classmethod
    def load(cls, path: Path) -> Self:
        document, lines = load_yaml(read_bytes(path), str(path))
        topology = validate(cls, document, str(path), lines=lines, context=path.parent)
        # What is passed on must make a deploy.yaml that loads, and its faults belong to this file's lines.
        sections: dict[Place, dict[str, Any]] = {("settings",): topology.settings | {"systems": {}}}
        for name, site in topology.sites.items():
            sections["sites", name, "settings"] = site.settings | {"systems": {}}
            systems = {system: _known_now(sides) for system, sides in site.systems.items()}
            sections["sites", name] = {"systems": systems}
        for root, section in sections.items():
            inside = {place[len(root) :]: line for place, line in lines.items() if place[: len(root)] == root}
            validate(Settings, section, str(path), lines=inside, context=path.parent)
        return topology

    @property
    def production(self) -> bool:
        return Settings.model_validate({"production": self.settings.get("production", True), "systems": {}}).production

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len(self.hub) not in (1, 3):
            raise Misplaced(("hub",), "a hub has one node or three")
        names = [((group, name), name) for group in ("hub", "sites", "gateways") for name in getattr(self, group)]
        for group in ("people", "submitters", "monitors"):
            names += [((group, index), name) for index, name in enumerate(getattr(self, group))]
        _check_distinct(names, "the folder {} is taken; choose another name", {OPERATOR, STAGING, AUTHORITY})
        systems = [(("sites", name, "systems", key), key) for name, site in self.sites.items() for key in site.systems]
        _check_distinct(systems, "another site has the system {} already")
        _check_distinct(self._endpoints(), "{} is used twice")
        return self

    def _endpoints(self) -> Iterator[tuple[Place, str]]:
        for name, node in self.hub.items():
            for port in (node.port, node.leaf_port, node.cluster_port):
                yield ("hub", name), node.at(port)


def _check_distinct(items: Iterable[tuple[Place, str]], complaint: str, taken: Iterable[str] = ()) -> None:
    seen = set(taken)
    for place, item in items:
        if item in seen:
            raise Misplaced(place, complaint.format(item))
        seen.add(item)


def _known_now(system: dict[str, Any]) -> dict[str, Any]:
    """A side that names a variable can be judged only at the site, which has its value."""
    return {name: {} if name in ("act", "read") and "${" in repr(side) else side for name, side in system.items()}
