"""People with keys of their own, and apps that misbehave in ways that need one."""

import json
from contextlib import contextmanager

import pytest

from handfast import api
from handfast.contracts.keys import PrivateKey
from handfast.contracts.trust import Role, Trust, TrustedKey
from handfast.demo import apps
from handfast.services.site.keyring import read_key, write_trust


def add_person(deployment, name, systems=None):
    """Returns the path of their key."""
    key, path = PrivateKey.generate(), deployment.folder / f"{name}.pem"
    path.write_bytes(key.to_pem())
    trust = Trust.model_validate_json(deployment.trust.read_bytes())
    trusted = TrustedKey.of(key, Role.PERSON, name, systems=systems)
    write_trust(deployment.trust, trust.model_copy(update={"keys": trust.keys | {key.id: trusted}}))
    return path


def key_id(path):
    return read_key(path).id


@contextmanager
def refused(code):
    with pytest.raises(api.Refusal) as raised:
        yield raised
    assert raised.value.code == code, raised.value


def saves_late(app):
    """The next save fails, and is committed only when the returned function is called."""
    commits = []

    def behave(commit):
        app.behaviour = apps.behaves
        commits.append(commit)
        return 504, "Gateway timeout"

    app.behaviour = behave
    return lambda: commits.pop()()


def add_patients(clinic, count):
    """Returns their record numbers."""
    numbers = [f"{500 + number:05}" for number in range(count)]
    for mrn in numbers:
        clinic.emr.sql("insert into patients values (?, ?)", f"P-{mrn}", mrn)
        clinic.billing.sql("insert into accounts (patient_id) values (?)", f"P-{mrn}")
    return numbers


def stored(clinic):
    """What the two databases hold: referral numbers, and the references of charges."""
    return sorted(r["number"] for r in clinic.emr.records()), sorted(r["reference"] for r in clinic.billing.records())


async def logged(session, slot):
    """The signer and the body of each event in a kind of slot."""
    async with session.open_log() as host:
        return [(entry.key_id, json.loads(entry.data)["data"]) for entry in await host.store.find(f"hf.*.{slot}.*.*")]


async def assert_replays(session, deployment):
    await api.export(session, deployment.folder / "log.jsonl")
    assert (await api.replay(deployment.folder / "log.jsonl", deployment.trust)).findings == []
