"""`${NAME}`, secrets from files, and settings left blank, in deploy.yaml."""

import logging
import os
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from handfast import api
from handfast.contracts.trust import Role
from handfast.operations.runs.webhook import secret_of_host
from handfast.services.nats.bus import Bus
from handfast.services.sandbox import check_permitted
from handfast.services.site.config import Config
from handfast.services.site.keyring import Keyring
from handfast.services.site.variables import expand
from tests.support.checks import capability, refused
from tests.support.deployment import eventually, outcomes
from tests.support.outside import running
from tests.support.ports import free_port
from tests.support.sealed import sealed

UNSET = "config.unset_variable"
PASSWORDS = ["Xy@9z", "a%41b", "a/b?c#d", "a:b", "a+b c", "p[ß]&=", "${OTHER}", "100%"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        (tmp_path / "deploy.yaml").write_text(text if "systems:" in text else f"{text}\nsystems: {{}}\n")
        return Config.load(tmp_path / "deploy.yaml")

    return load


@pytest.fixture
def side(load):
    return lambda text, **environment: load(f"systems: {{app: {{read: {text}}}}}", **environment).access("read")["app"]


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_in_a_url_is_used_as_it_is(side, password):
    assert make_url(side('{database: "mysql://ann:${PW}@db/emr"}', PW=password).database).password == password
    access = side(
        '{database: "postgresql://${WHO}:${PW}@${AT}/emr?sslpassword=${PW}&sslmode=require",'
        ' url: "https://${WHO}:${PW}@${AT}/api"}',
        WHO="ann@clinic",
        PW=password,
        AT="db.example.org:5433",
    )
    url = make_url(access.database)
    assert (url.username, url.password, url.host, url.port) == ("ann@clinic", password, "db.example.org", 5433)
    assert dict(url.query) == {"sslpassword": password, "sslmode": "require"}
    assert (access.url, access.basic.user, access.basic.password) == (
        "https://db.example.org:5433/api",
        "ann@clinic",
        password,
    )


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_no_password_changes_where_a_url_leads(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PW", password)
        url = make_url(expand("postgresql://ann:${PW}@db/emr", None))
    assert (url.username, url.password, url.host, url.database, url.query) == ("ann", password, "db", "emr", {})


@pytest.mark.parametrize(
    ("template", "value", "expanded"),
    [
        ("${V}", "postgresql://ann:a%40b@db/emr?sslmode=require", "postgresql://ann:a%40b@db/emr?sslmode=require"),
        ("${V}/emr", "postgresql://ann:a%40b@db", "postgresql://ann:a%40b@db/emr"),
        ("postgresql://${V}", "ann:a%40b@db/emr", "postgresql://ann:a%40b@db/emr"),
        ("postgresql://${V}@db/emr", "ann:a@b", "postgresql://ann:a%40b@db/emr"),
        ("postgresql://db/emr?${V}", "a=1&b=2", "postgresql://db/emr?a=1&b=2"),
        ("https://${V}/users/@me", "emr:8443", "https://emr:8443/users/@me"),
        ("https://emr/${V}", "api/v1", "https://emr/api/v1"),
        ("sqlite:///${V}/emr.db", "/srv/a b%41", "sqlite:////srv/a b%41/emr.db"),
        ("Bearer ${V}", "a+b/c@=", "Bearer a+b/c@="),
    ],
)
def test_a_variable_that_holds_a_url_or_its_syntax_stays_as_it_is(monkeypatch, template, value, expanded):
    monkeypatch.setenv("V", value)
    assert expand(template, None) == expanded


async def test_nats_takes_a_password_from_its_url_as_it_is(load, nats_server, tmp_path):
    port, log, password = free_port(), tmp_path / "nats.log", "Xy@9z%41+"
    text = f'nats: "nats://ann:${{PW}}@127.0.0.1:{port}"'
    login = ["--user", "ann", "--pass", password]
    with running(nats_server, "-a", "127.0.0.1", "-p", port, "-l", log, *login, stderr=subprocess.DEVNULL):
        eventually(lambda: log.exists() and "Server is ready" in log.read_text())
        bus = Bus(load(text, PW=password).settings.nats, None, None)
        async with bus.running():
            assert bus.connection.is_connected
    with refused("file.invalid", "put it under `credentials`"):
        load(text, PW="12/ab")


@pytest.mark.parametrize("saved", [b"s3 cret", b"s3 cret\n", b"s3 cret\r\n", b"\xef\xbb\xbfs3 cret\r\n\r\n"])
@pytest.mark.parametrize(
    ("reference", "variable", "leads_to"),
    [
        ("${file:secrets/PW}", "UNUSED", ""),
        ("${file:${CREDENTIALS_DIRECTORY}/PW}", "CREDENTIALS_DIRECTORY", ""),
        ("${PW}", "CREDENTIALS_DIRECTORY", ""),
        ("${PW}", "PW_FILE", "PW"),
    ],
)
def test_a_secret_comes_from_a_file(side, tmp_path, saved, reference, variable, leads_to):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/PW").write_bytes(saved)
    text = f'{{headers: {{X-Key: "is {reference}!"}}, database: "postgresql://ann:{reference}@db/emr"}}'
    access = side(text, **{variable: tmp_path / "secrets" / leads_to})
    assert (access.headers["X-Key"], make_url(access.database).password) == ("is s3 cret!", "s3 cret")


def test_the_environment_comes_before_a_file_and_the_webhook_has_both(monkeypatch, tmp_path):
    assert secret_of_host() == ""
    (tmp_path / "HANDFAST_WEBHOOK_SECRET").write_text("of-the-file\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert secret_of_host() == "of-the-file"
    monkeypatch.setenv("HANDFAST_WEBHOOK_SECRET", "of-the-variable")
    assert secret_of_host() == "of-the-variable"


@pytest.mark.parametrize(
    ("make", "saying"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),  # As Docker mounts a file that is not there.
        (lambda path: path.write_text("\n"), "is empty"),
        (lambda path: path.write_text("secret", "utf-16"), "UTF-8"),
    ],
)
def test_a_secret_file_that_cannot_be_used_is_named_where_it_is_needed(load, tmp_path, make, saying):
    make(tmp_path / "token")
    config = load('systems: {app: {act: {url: "http://app", headers: {X: "${file:token}"}}, read: {folder: out}}}')
    assert list(config.access("read")) == ["app"]
    with refused("config.secret_file", saying) as caught:
        config.access("act")
    assert "line 1, at systems.app.act.headers.X" in caught.value.cause


@pytest.mark.parametrize(
    ("broken", "stops", "spares"),
    [
        ('url: "${NOPE}", folder: out', "url", "folder"),
        ('url: "http://b", headers: {X: "${NOPE}"}, folder: out', "url", "folder"),
        ('url: "http://b", basic: {user: a, password: "${NOPE}"}, folder: out', "url", "folder"),
        ('url: "http://b", proxy: "${NOPE}", folder: out', "url", "folder"),
        ('url: "http://b", tls: {ca: "${NOPE}"}, folder: out', "url", "folder"),
        ('url: "http://b", database: "postgresql://a:${NOPE}@db/b"', "database", "url"),
        ('url: "http://b", flow: {config: f.yaml}, env: {PIN: "${NOPE}"}', "flow", "url"),
        ('url: "http://b", timeout: "${NOPE}"', "url", None),
        ('url: "${NOPE}", options: {a: "${NOPE}"}', "a", None),
    ],
)
def test_an_unset_variable_stops_only_the_setting_that_holds_it(load, caplog, broken, stops, spares):
    with caplog.at_level(logging.WARNING, "handfast"):
        systems = load(f'systems: {{a: {{act: {{url: "http://a"}}}}, b: {{act: {{{broken}}}}}}}').access("act")
    assert "NOPE is not set" in caplog.text
    systems["a"].require(("url",), "a")
    if spares:
        systems["b"].require((spares,), "b")
    with refused(UNSET, "NOPE"):
        systems["b"].require((stops,), "b")


def test_a_programs_unset_environment_is_refused_before_a_run_that_starts_it(load):
    config = load('systems: {app: {act: {url: "http://a", env: {PIN: "${NOPE}"}}, read: {url: "http://a"}}}')
    config.check_reaches("app", capability("action: {kind: http, path: /}"))
    with refused(UNSET, "NOPE"):
        config.check_reaches("app", capability("action: {kind: command, argv: [save]}"))


def test_a_service_that_could_reach_nothing_does_not_start(load):
    config = load('systems: {a: {act: {url: "http://a", headers: {X: "${NOPE}"}}, read: {url: "http://a"}}}')
    assert config.access("read")["a"].url == "http://a"
    with refused(UNSET, "NOPE"):
        config.access("act")


def test_a_login_that_is_unset_is_not_replaced_by_another(load):
    settings = load(
        """
nats: nats://127.0.0.1:1
credentials: {token: "${NOPE}"}
service_credentials: {verifier: {token: v}, executor: {user: e, password: "${NOR_THIS}"}}
"""
    ).settings
    logins = {name: settings.service_credentials.get(name, settings.credentials) for name in ("executor", "receipt")}
    assert settings.service_credentials["verifier"].token == "v"
    for name, variable in (("executor", "NOR_THIS"), ("receipt", "NOPE")):
        with refused(UNSET, variable):
            Bus(settings.nats, logins[name], None)


@pytest.mark.parametrize("text", ['nats: ["${NOPE}"]', 'nats: nats://127.0.0.1:1\ntls: {ca: "${NOPE}"}'])
def test_an_unset_server_is_not_the_embedded_one_and_unset_tls_is_not_plain_text(load, text):
    settings = load(text).settings
    assert not settings.embedded
    with refused(UNSET, "NOPE"):
        Bus(settings.nats, None, settings.tls)


def test_an_unset_key_is_not_replaced_by_the_default_one(load, tmp_path):
    settings = load('keys: {executor: "${NOPE}/executor.pem"}').settings
    api.init(tmp_path / "deploy.yaml")
    keyring = Keyring(settings)
    assert keyring.signing(Role.VERIFIER).id
    with refused(UNSET, "NOPE"):
        keyring.signing(Role.EXECUTOR)


@pytest.mark.parametrize("asks", [{"secret_names": ["pepper"]}, {"writable_mounts": ["out"]}])
def test_an_unset_secret_or_mount_stops_only_the_code_that_asks_for_it(load, asks):
    code = load('code: {allow_trusted: true, secrets: {salt: s, pepper: "${NOPE}"}, mounts: {out: "${NOPE}"}}')
    check_permitted(sealed("pass", secret_names=["salt"])[1], code.with_code({}).settings.code)
    with refused(UNSET, "NOPE"):
        check_permitted(sealed("pass", **asks)[1], code.with_code({}).settings.code)


@pytest.mark.parametrize("setting", ["data_dir", "trust", "policy", "approval", "production", "parents"])
def test_what_all_work_needs_is_refused_at_once(load, setting):
    with refused(UNSET, f"line 1, at {setting}"):
        load(f'{setting}: "${{NOPE}}"')


async def test_a_run_goes_on_beside_variables_that_it_does_not_need(clinic):
    systems = yaml.safe_load(clinic.config.read_text())["systems"]
    systems["emr"]["act"]["database"] = "${NOPE}"
    clinic.configure(
        systems=systems | {"crm": {"act": {"url": "${NOPE}"}, "read": {"url": "${NOPE}"}, "bundles": ["${NOPE}"]}},
        code={"python": "${NOPE}", "secrets": {"salt": "${NOPE}"}},
        service_credentials={"executor": {"token": "${NOPE}"}},
        keys={"qualifier": "${NOPE}"},
    )
    assert (await clinic.run()).outcome == "VERIFIED"
    assert len(clinic.emr.records()) == len(clinic.billing.records()) == 1
    async with clinic.connect() as session:
        checks = {check.name: check.status for check in await api.diagnose(session, [clinic.parent])}
    assert [checks[name] for name in ("read emr", "read crm", "key qualifier")] == ["ok", "unknown", "unknown"]


async def test_a_served_step_that_needs_an_unset_variable_halts_and_names_it(clinic):
    systems = yaml.safe_load(clinic.config.read_text())["systems"]
    systems["billing"]["act"]["headers"] = {"X-Key": "${NOPE}"}
    clinic.configure(systems=systems)
    with refused(UNSET, "NOPE"):
        await clinic.run()
    assert clinic.emr.saves_received == []
    server = clinic.serve()
    assert "NOPE is not set" in server.output.read_text()
    assert outcomes(await clinic.run()) == [("VERIFIED", None), ("HALTED_BEFORE_EFFECT", UNSET)]
    assert clinic.billing.saves_received == []


@pytest.mark.parametrize("blank", ["", '""', '" "', "~", "null", "NULL", '"${EMPTY}"', "# later"])
@pytest.mark.parametrize(
    "place",
    [
        "data_dir",
        "trust",
        "nats_server",
        "problems_to",
        "keys.executor",
        "tls.ca",
        "code.python",
        "code.mounts.out",
        "systems.app.bundles",
        "systems.app.read.folder",
        "systems.app.act.flow.config",
    ],
)
def test_a_path_or_a_name_with_no_value_is_refused(load, place, blank):
    text = "\n".join(f"{'  ' * depth}{name}:" for depth, name in enumerate(place.split(".")))
    with refused("file.invalid", "it has no value") as caught:
        load(f"{text} {blank}", EMPTY="")
    assert f"at {place}" in caught.value.cause


@pytest.mark.parametrize("path", ['"a\\0b"', "~nobody-at-all/state"])
def test_a_path_that_can_name_nothing_is_refused(load, path):
    with refused("file.invalid", "at data_dir"):
        load(f"data_dir: {path}")


@pytest.mark.parametrize("file", ["", " ", "${EMPTY}", "/", "data/"])
def test_a_sqlite_url_with_no_file_is_refused(load, file):
    with refused("file.invalid", "it names no file"):
        load(f'systems: {{app: {{read: {{database: "sqlite:///{file}"}}}}}}', EMPTY="")


def test_a_path_that_is_meant_is_kept(load, tmp_path):
    for given_as, path in [(".", tmp_path), ('"null"', tmp_path / "null"), ("~/a", f"{os.environ['HOME']}/a")]:
        assert str(load(f"data_dir: {given_as}").settings.data_dir) == str(path)
