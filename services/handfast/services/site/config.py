"""`deploy.yaml`: where the log and the systems are, and the least that this site accepts."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from handfast.contracts.capability.definition import Capability
from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.documents import Misplaced, Place, load_yaml, validate
from handfast.contracts.encoding import Hex, Label, Model, Name
from handfast.contracts.policy import ApprovalMode, Policy, Terms
from handfast.contracts.refusal import Refusal
from handfast.events.log.bodies import Seconds
from handfast.services.site.access import SEPARABLE, Access, Tls
from handfast.services.site.archive_settings import ArchiveSettings
from handfast.services.site.code_settings import CodeSettings
from handfast.services.site.files import read_bytes
from handfast.services.site.gateway_settings import GatewaySettings
from handfast.services.site.local_path import Filled, LocalPath
from handfast.services.site.variables import Unset, expand

Side: TypeAlias = Literal["act", "read"]
ServiceName: TypeAlias = Literal["admission", "executor", "verifier", "receipt"]
KeyName: TypeAlias = ServiceName | Literal["submitter", "person", "operator", "qualifier"]

SERVICES: tuple[ServiceName, ...] = ("admission", "executor", "verifier", "receipt")

# The parts of the file that only some work needs. An unset variable anywhere else stops everything.
_PARTS = (
    "nats",
    "nats_server",
    "tls",
    "credentials",
    "service_credentials.*",
    "keys.*",
    "code",
    "code.mounts.*",
    "code.secrets.*",
    "gateway",
    "systems.*.bundles",
    *(f"systems.*.{side}" for side in ("act", "read")),
    *(f"systems.*.{side}.{setting}" for side in ("act", "read") for setting in SEPARABLE),
)
# Settings that a kind uses where they are given, and so does not list among its needs.
_ALSO_USED = {"browser": ("browser", "env"), "ui_readback": ("browser", "env"), "command": ("env",)}

logger = logging.getLogger("handfast")


def _servers(given: Any) -> tuple[str, ...]:
    """No URLs stands for the embedded server."""
    if given == "embedded":
        return ()
    urls = one_or_more(given)
    if any(re.search(r"://.*[/?#].*@", str(url)) for url in urls):
        raise ValueError("a password with `/`, `?` or `#` cannot be in a NATS URL; put it under `credentials`")
    try:
        parts = [urlsplit(str(url)) for url in urls]
        if parts and all(url.scheme in ("nats", "tls") and url.hostname and url.port != 0 for url in parts):
            return tuple(urls)
    except ValueError:
        pass
    raise ValueError("it should be `embedded`, or a list of URLs such as nats://hub.example.org:4222")


class Login(Model):
    user: str | None = None
    """With `password`."""
    password: str | None = Field(None, repr=False)
    """With `user`."""
    token: str | None = Field(None, repr=False)
    """In place of both."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if not (bool(self.user) == bool(self.password) != bool(self.token)):
            raise ValueError("give `user` and `password`, or `token`")
        return self


class System(Model):
    act: Access | None = None
    """How the executor saves. A system that is only looked up needs none."""
    read: Access | None = None
    """How the verifier reads. Give it an account that cannot write."""
    patience: Seconds | None = None
    """For this system alone."""
    bundles: Annotated[tuple[LocalPath, ...], BeforeValidator(one_or_more)] = ()
    """The site's own copies. With none, a site that is not in production follows the parent's pointers."""


class Offer(Model):
    """A process that people may start in the console."""

    parent: LocalPath
    """Its folder. An offer may also be this path alone."""
    key_column: Filled | None = None
    """As `--key-column` of a worklist."""
    group_by: Filled | None = None
    """As `--group-by` of a worklist."""

    @model_validator(mode="before")
    @classmethod
    def _from_folder(cls, given: Any) -> Any:
        return {"parent": given} if isinstance(given, str) else given


class Settings(Model):
    schema_version: Literal["handfast.deploy/v1"] = "handfast.deploy/v1"
    """The format of this file."""
    nats: Annotated[tuple[str, ...], BeforeValidator(_servers)] = Field((), repr=False)
    """`embedded`, the default, or a list of URLs. With URLs, commands start no services: run `handfast serve`."""
    credentials: Login | None = None
    """The NATS login of commands."""
    service_credentials: dict[ServiceName, Login] = {}
    """The NATS login of each service, by its name."""
    tls: Tls | None = None
    """For NATS."""
    replicas: int = Field(1, ge=1, le=5)
    """Of the streams, when they are created."""
    nats_server: LocalPath | None = None
    """The embedded server's program. Else `HANDFAST_NATS_SERVER`, PATH, `/usr/sbin`, then `~/.cache/handfast`."""
    data_dir: LocalPath = Field(Path(".handfast"), validate_default=True)
    """The embedded store, the keys, `trust.json`, and this host's journals."""
    trust: LocalPath | None = None
    """The trust file, if it is not in `data_dir`."""
    keys: dict[KeyName, LocalPath] = {}
    """The key of each role that is not in `data_dir`."""
    production: bool = False
    """Refuses development keys, compositions, trials, and bundles that the site does not list."""
    policy: Policy = "standard"
    """`regulated` accepts only reads of the system of record."""
    approval: ApprovalMode | None = None
    """Once written, no run may ask for less. The default, `each_item`, is such a floor only in production."""
    approval_expires: float = Field(86_400, gt=0, le=30 * 86_400)
    """Seconds for which a question stands."""
    separate_approver: bool = False
    """A run's submitter cannot answer its questions."""
    problems_to: Annotated[tuple[Filled, ...], BeforeValidator(one_or_more)] = ()
    """The people whose inboxes get the stops. With none, everyone's do."""
    parents: tuple[Hex, ...] | None = None
    """The digests of the only parents that this site serves. `run --dry-run` prints one."""
    offers: dict[Label, Offer] = {}
    """The processes that people may start in the console, by the name that it shows."""
    keep_bundles: bool = False
    """A run ends on the version of a bundle that it began on. `init` and `topology` write `true`."""
    overdue_after: float = Field(300, gt=0, le=30 * 86_400)
    """Seconds without progress before a run is reported."""
    patience: Seconds = 0
    """Seconds, up to seven days, for which a step waits out trouble. `init` and `topology` write 900."""
    code: CodeSettings = CodeSettings()
    """Which sealed code this site runs."""
    gateway: GatewaySettings = GatewaySettings()
    """The tokens and limits of `handfast gateway`."""
    expiry_warning_days: float = Field(7, ge=0, le=365)
    """How early monitors hear that an admission will expire."""
    erase_after_days: float | None = Field(None, gt=0, le=36_500)
    """The age at which closed runs are erased. With none, they are kept."""
    archive: ArchiveSettings | None = None
    """Where finished history goes, and whether the receipt service puts it there."""
    systems: dict[Name, System]
    """The systems of record, by name."""

    @model_validator(mode="after")
    def _mounts_hold_no_keys(self) -> Self:
        private = [path.resolve() for path in (self.data_dir, self.trust_path, *self.keys.values())]
        for name, mount in self.code.mounts.items():
            if any(path.is_relative_to(mount.resolve()) or mount.resolve().is_relative_to(path) for path in private):
                raise Misplaced(("code", "mounts", name), "it would show code the keys, the trust file or data_dir")
        return self

    @property
    def embedded(self) -> bool:
        return not self.nats

    @property
    def trust_path(self) -> Path:
        return self.trust or self.data_dir / "trust.json"

    def patience_for(self, system: str) -> float:
        own = self.systems[system].patience if system in self.systems else None
        return self.patience if own is None else own

    def terms(self, mode: ApprovalMode | None = None) -> Terms:
        """The terms of a run submitted here."""
        mode = mode or self.approval or "each_item"
        # Until someone is named to get the problems, `problems_only` would send them to nobody.
        gated = mode == "each_item" or (mode == "problems_only" and not self.problems_to)
        return _terms(policy=self.policy, approval_mode=mode, gated=gated, separate_approver=self.separate_approver)

    @property
    def least_terms(self) -> Terms:
        """A written `approval` is a floor. The default is one only in production."""
        return self.terms(self.approval or ("each_item" if self.production else "not_gated"))


_terms = cache(Terms)  # Each step is held to them several times.


@dataclass(frozen=True)
class Config:
    path: Path
    settings: Settings
    # The parts, and the sides, that name an unset variable. A verifier's host need not hold the executor's password.
    unset: dict[Place, Refusal]

    @classmethod
    def load(cls, path: Path) -> Self:
        data = read_bytes(path, remedy="Run `handfast init` to write one, or name yours with --config.")
        document, lines = load_yaml(data, str(path))
        parts: dict[Place, Refusal] = {}
        document = _expanded(document, (), path, lines, parts)
        settings = validate(Settings, document, str(path), lines=lines, context=path.parent)
        for place, refusal in parts.items():
            settings = _with_unset(settings, place, refusal)
        sides = {place[:3]: refusal for place, refusal in reversed(parts.items()) if place[0] == "systems"}
        return cls(path, settings, parts | sides)

    def with_code(self, overrides: Mapping[str, object]) -> Self:
        given = validate(CodeSettings, overrides, "The code options")
        if isinstance(self.settings.code, Unset):
            return self
        code = self.settings.code.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})
        return replace(self, settings=self.settings.model_copy(update={"code": code}))

    def access(self, side: Side) -> dict[str, Access]:
        """The systems that have this side, for a service that is starting. It is refused if it could reach none."""
        sides = {name: getattr(system, side) for name, system in self.settings.systems.items()}
        systems: dict[str, Access] = {name: access for name, access in sides.items() if access is not None}
        unset = [self.unset[place] for name in systems if (place := ("systems", name, side)) in self.unset]
        if unset and all(access.is_out_of_reach for access in systems.values()):
            raise unset[0]
        for refusal in unset:
            logger.warning("%s Steps that need it will stop.", refusal.cause)
        return systems

    def check_reaches(self, system: str, capability: Capability | None) -> None:
        """Refuse a system that this file does not say how to act on and read, as a capability needs."""
        needs: dict[Side, tuple[str, ...]] = {
            "act": capability.action.needs if capability else (),
            "read": tuple(name for read in capability.reads.values() for name in read.needs) if capability else (),
        }
        if capability and not capability.saves:
            del needs["act"]
        for side, settings in needs.items():
            if (access := getattr(self.settings.systems.get(system), side, None)) is None:
                raise Refusal("site.not_configured", f"{self.path} has no systems.{system}.{side}.", "Add it there.")
            access.require(settings, f"systems.{system}.{side}")
        places: list[Place] = [("bundles",)]
        if capability:
            places += [("act", name) for name in _ALSO_USED.get(capability.action.kind, ())]
            places += [("read", name) for read in capability.reads.values() for name in _ALSO_USED.get(read.kind, ())]
        for place in places:
            if refusal := self.unset.get(("systems", system, *place)):
                raise refusal


def _expanded(node: Any, place: Place, path: Path, lines: Mapping[Place, int], unset: dict[Place, Refusal]) -> Any:
    """The node with its variables' values. A part that lacks one is left out, and noted in `unset`."""
    if isinstance(node, list):
        return [_expanded(item, (*place, index), path, lines, unset) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        try:
            return expand(node, path.parent)
        except Refusal as refusal:
            raise refusal.at(f"{path}, line {lines[place]}, at {'.'.join(map(str, place))}") from None
    kept, inside = {}, dict[Place, Refusal]()
    for name, item in node.items():
        try:
            kept[name] = _expanded(item, (*place, name), path, lines, inside)
        except Refusal as refusal:
            if not any(_fits((*place, name), part.split(".")) for part in _PARTS):
                raise
            inside[*place, name] = refusal
    unset |= inside
    return kept


def _fits(place: Place, pattern: list[str]) -> bool:
    return len(place) == len(pattern) and all(step in ("*", name) for name, step in zip(place, pattern, strict=True))


def _with_unset(node: Any, place: Place, refusal: Refusal) -> Any:
    """A copy of validated settings, in which the part at this place raises the refusal when it is used."""
    if not place:
        return Unset(refusal)
    name, rest = str(place[0]), place[1:]
    if isinstance(node, dict):
        return node | {name: _with_unset(node.get(name), rest, refusal)}
    if isinstance(node, System) and name != "bundles":
        access = getattr(node, name) or Access()
        return node.model_copy(update={name: access.lacking(str(rest[0]) if rest else None, refusal)})
    return node.model_copy(update={name: _with_unset(getattr(node, name), rest, refusal)})
