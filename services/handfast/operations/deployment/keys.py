"""Making, trusting, rotating and retiring keys. Each changes one host's files; copying them is the operator's."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast, get_args

from handfast.contracts.admission import Signers, signer_id
from handfast.contracts.documents import validate
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import DEVELOPMENT_WORKFLOW, PublicHalf, Role, Trust
from handfast.events.log.bodies import Retired
from handfast.operations.session import Client, Session, StrPath
from handfast.services.site.config import KeyName
from handfast.services.site.files import check_writable, explained, read_json, write_bytes
from handfast.services.site.keyring import Keyring, check_fit_for_production, create_key, read_key, write_trust

KEY_NAMES: tuple[KeyName, ...] = tuple(name for part in get_args(KeyName) for name in get_args(part))


def new_key(role: str, holder: str, out: StrPath, *, systems: Iterable[str] | None = None) -> PublicHalf:
    """Write a private key to `out`, and return its public half. With no `systems` it serves them all."""
    terms = {"role": _role(role), "holder": holder, "systems": None if systems is None else sorted(set(systems))}
    public_half(PrivateKey.generate(), **terms)  # Refuse bad terms before a file is left behind.
    return public_half(create_key(Path(out)), **terms)


def add_key(session: Session, public: StrPath) -> PublicHalf:
    """Trust the public half in a file."""
    client = Client.of(session)
    half = read_json(PublicHalf, Path(public))
    _save(client, _trust(client).with_key(half))
    return half


def add_person(session: Session, name: str, out: StrPath, *, systems: Iterable[str] | None = None) -> PublicHalf:
    """Write a person's private key to `out`, and trust it. It opens the runs submitted from now on."""
    client = Client.of(session)
    trust = _trust(client)
    check_writable(client.settings.trust_path.parent)
    half = new_key(Role.PERSON, name, out, systems=systems)
    _save(client, trust.with_key(half))
    return half


def import_signers(session: Session, trust_map: StrPath) -> list[str]:
    """Trust the signers of an OpenAdapt qualification trust map. Returns their ids."""
    client = Client.of(session)
    signers = read_json(Signers, Path(trust_map))
    _save(client, _trust(client).with_signers(signers))
    return list(signers.root)


def rotate_key(session: Session, role: str) -> PublicHalf:
    """Make and trust the successor of this host's key. It signs nothing until `finish_rotation`.

    A host that did not trust it yet would stop work at its first event, until it got trust.json.
    """
    client = Client.of(session)
    name, trust = _role(role), _trust(client)
    current = client.keys.path(name)
    terms = trusted_as(name, read_key(current), trust).model_dump(exclude={"public_key", "encryption_key"})
    path = successor_of(current)
    half = public_half(read_key(path) if path.exists() else create_key(path), **terms)
    _save(client, trust.with_key(half))
    return half


def finish_rotation(session: Session, role: str) -> str:
    """Put the successor in place. Returns the old key's id; that key stays, to open older runs."""
    client = Client.of(session)
    name, trust = _role(role), _trust(client)
    current = client.keys.path(name)
    if not successor_of(current).exists():
        raise Refusal("key.no_successor", f"No rotation of the {name} key has begun here.", "Begin one first.")
    trusted_as(name, read_key(successor_of(current)), trust)
    old = read_key(current)
    old_id = trusted_as(name, old, trust).id
    write_bytes(current.with_name(f"{current.stem}.{old_id}.pem"), old.to_pem(), private=True)
    with explained(current, "write"):
        successor_of(current).replace(current)
    return old_id


async def retire_key(session: Session, key_id: str) -> None:
    """From here in the log on, nothing that this key signs counts. What it signed before still verifies."""
    key_id = key_id.strip()
    async with Client.of(session).open_log() as host:
        ledger = host.node.ledger
        if key_id not in ledger.trust.keys and key_id not in ledger.trust.qualification.root:
            raise Refusal("key.unknown", f"trust.json lists no key {key_id[:64]!r}.", "Copy the id from there.")
        if key_id == host.node.signer(Role.OPERATOR).id:
            cause = "This is the operator's key in use here, and nobody might be left to revoke or retire."
            raise Refusal("key.own", cause, "Rotate it first, and retire it with its successor.")
        if key_id not in ledger.withdrawn:
            await host.node.publish(Role.OPERATOR, Retired(key_id=key_id))


async def announce_keys(session: Session) -> None:
    """Let the keys in this host's trust.json sign. A running service does this by itself when it gets the file."""
    async with Client.of(session).open_log() as host:
        await host.node.announce(Role.OPERATOR)


def public_half(key: PrivateKey, **terms: object) -> PublicHalf:
    return validate(
        PublicHalf, {"public_key": key.public_key, "encryption_key": key.encryption_key, **terms}, "The key"
    )


def trusted_as(name: KeyName, key: PrivateKey, trust: Trust) -> PublicHalf:
    if name == "qualifier" and (signer := trust.qualification.root.get(signer_id(key.public_key))):
        return public_half(key, role=name, holder=name, development=DEVELOPMENT_WORKFLOW in signer.allowed_workflows)
    if (trusted := trust.keys.get(key.id)) and trusted.role == name:
        return PublicHalf(**trusted.model_dump())
    raise Refusal("key.untrusted", f"trust.json does not list {key.id} as a {name} key.", "Add it there first.")


def _role(role: str) -> KeyName:
    if role not in KEY_NAMES:
        raise Refusal("key.bad_role", f"There is no role {role[:64]!r}.", f"Use {', '.join(KEY_NAMES)}.")
    return cast(KeyName, str(role))


def successor_of(current: Path) -> Path:
    return current.with_name(f"{current.stem}.next.pem")


def _trust(client: Client) -> Trust:
    """Read afresh: the session's keyring hides a bad edit, and saving would then write over it."""
    return Keyring(client.settings).trust()


def _save(client: Client, trust: Trust) -> None:
    if client.settings.production:
        check_fit_for_production(trust)
    write_trust(client.settings.trust_path, trust)
