"""The private keys and the trust file on this machine."""

import glob
import logging
import secrets
from functools import cached_property
from pathlib import Path
from typing import Protocol

from handfast.contracts.admission import Signers
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role, Trust, TrustedKey, qualifier_entry
from handfast.services.site.config import KeyName, Settings
from handfast.services.site.files import explained, read_bytes, read_json, write_bytes

RUN_KEYS_SECRET = "run-keys.secret"

_INIT = "Run `handfast init` to make development keys, or copy this host's own there."

logger = logging.getLogger("handfast")


class Keys(Protocol):
    def trust(self) -> Trust: ...

    def signing(self, role: Role) -> PrivateKey: ...

    def opening(self, role: Role) -> list[PrivateKey]: ...


class Keyring:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.data_dir / "keys"
        self._keys: dict[KeyName, PrivateKey] = {}
        self._opening: dict[Role, list[PrivateKey]] = {}
        self._stamp = self._trust_stamp()
        self._trust = self._read_trust()

    def trust(self) -> Trust:
        """The trust file as it is now, so that a new key needs no restart. A bad edit changes nothing."""
        try:
            if (stamp := self._trust_stamp()) != self._stamp:
                self._stamp = stamp
                self._trust = self._read_trust()
        except Refusal as refusal:
            logger.error("Keeping the trust file as it was. %s", refusal)
        return self._trust

    def signing(self, role: Role) -> PrivateKey:
        return self._load(role.value)

    def opening(self, role: Role) -> list[PrivateKey]:
        """The role's key, and those that it replaced, to which older runs were sealed."""
        if role not in self._opening:
            current = self.path(role.value)
            earlier = sorted(current.parent.glob(f"{glob.escape(current.stem)}.*.pem"))
            self._opening[role] = [self.signing(role), *map(read_key, earlier)]
        return self._opening[role]

    def qualifier(self) -> PrivateKey:
        return self._load("qualifier")

    @cached_property
    def run_keys_secret(self) -> bytes:
        """Turns a `--key` into a run id. All submitters share it, and it is never rotated."""
        secret = read_bytes(self._folder / RUN_KEYS_SECRET, remedy=_INIT).strip()
        if len(secret) < 32:
            raise Refusal("key.invalid", f"{self._folder / RUN_KEYS_SECRET} is too short.", "Restore it.")
        return secret

    def path(self, name: KeyName) -> Path:
        return self._settings.keys.get(name, self._folder / f"{name}.pem")

    def _load(self, name: KeyName) -> PrivateKey:
        if name not in self._keys:
            self._keys[name] = read_key(self.path(name))
        return self._keys[name]

    def _trust_stamp(self) -> tuple[int, int]:
        try:
            stat = self._settings.trust_path.stat()
        except OSError:
            return 0, 0
        return stat.st_mtime_ns, stat.st_size

    def _read_trust(self) -> Trust:
        trust = read_json(Trust, self._settings.trust_path, _INIT)
        if self._settings.production:
            check_fit_for_production(trust)
        return trust


def check_fit_for_production(trust: Trust) -> None:
    if unfit := trust.development_keys:
        cause = f"{unfit[0]} is a development key, and `production: true` allows none in the trust file."
        raise Refusal("site.development_key", cause, "Use keys made for production.")


def create_key(path: Path) -> PrivateKey:
    """A new private key. It never replaces one: the log may depend on that."""
    if path.exists():
        raise Refusal("key.exists", f"{path} is there already.", "Name another file, or rotate that key.")
    key = PrivateKey.generate()
    with explained(path.parent, "write"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_bytes(path, key.to_pem(), private=True)
    return key


def read_key(path: Path) -> PrivateKey:
    try:
        return PrivateKey.from_pem(read_bytes(path, remedy=_INIT))
    except ValueError:
        cause = f"{path} is not an unencrypted Ed25519 private key in PEM form."
        raise Refusal("key.invalid", cause, "Restore it from a backup.") from None


def write_trust(path: Path, trust: Trust) -> None:
    write_bytes(path, trust.model_dump_json(indent=2).encode() + b"\n")


def write_run_keys_secret(folder: Path, secret: bytes | None = None) -> bytes:
    secret = secret or secrets.token_hex(32).encode()
    write_bytes(folder / RUN_KEYS_SECRET, secret + b"\n", private=True)
    return secret


def make_development_keys(settings: Settings) -> bool:
    """One key for each role, all on this machine. Returns False, and changes nothing, if there is trust."""
    if settings.trust_path.exists():
        return False
    if settings.production:
        cause = f"There is no {settings.trust_path}, and `production: true` refuses development keys."
        raise Refusal("site.development_key", cause, "Copy this host's keys and trust file there.")
    folder = settings.data_dir / "keys"
    with explained(folder, "write"):
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    def key(name: str) -> PrivateKey:
        path = folder / f"{name}.pem"
        # An interrupted `init` left it, or the log already depends on it.
        return read_key(path) if path.exists() else create_key(path)

    keys = {role: key(role) for role in Role}
    trusted = {own.id: TrustedKey.of(own, role, "developer", development=True) for role, own in keys.items()}
    signers = Signers(qualifier_entry(key("qualifier"), development=True))
    if not (folder / RUN_KEYS_SECRET).exists():
        write_run_keys_secret(folder)
    write_trust(settings.trust_path, Trust(keys=trusted, qualification=signers))
    return True
