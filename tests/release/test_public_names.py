"""Programs written against the release keep working. Names may be added, and none taken away or changed."""

import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal, NamedTuple

import pytest
import typer
from fastapi import FastAPI

from handfast import api
from tests.release import stored, surface
from tests.release.released import ROOT, Released
from tests.release.stored import FIXTURES, UNFINISHED, read

RELEASED = read(FIXTURES / "declared.json")


@pytest.mark.parametrize("release", sorted({version("handfast"), *(path.name for path in FIXTURES.parent.glob("*/"))}))
def test_every_released_name_command_flag_notice_and_route_is_still_there(release):
    assert surface.breaks(read(FIXTURES.with_name(release) / "declared.json"), surface.declared()) == []


async def test_a_new_deployment_has_the_released_streams_and_subjects(deployment):
    async with stored.embedded_server(deployment.config) as server:
        async with deployment.connect() as session:
            await api.create_streams(session)
        today = surface.of_streams(await stored.dump_streams(server))
    assert surface.breaks(surface.of_streams(read(UNFINISHED / "streams.json")), today) == []


def test_a_name_taken_out_of_the_api_is_noticed(monkeypatch):
    monkeypatch.setattr(api, "__all__", [name for name in api.__all__ if name != "erase"])
    assert "handfast.api.erase is gone" in surface.breaks(RELEASED, surface.declared())


def breaks(add, before, after):
    documents = []
    for thing in (before, after):
        described = surface.Surface()
        getattr(described, add)("it", thing)
        documents.append(described.document())
    return surface.breaks(*documents)


def defined(source):
    names = {"Literal": Literal, "NamedTuple": NamedTuple, "dataclass": dataclass, "__name__": __name__}
    exec(source, names)
    return names["it"]


@pytest.mark.parametrize(
    ("definition", "found"),
    [
        ("def it(a: str | int, b: int = 1, c=2, *, d=3) -> Literal['x', 'y']", None),
        ("def it(a: str) -> Literal['x']", "no longer offers: argument 1 is b"),
        ("def it(z: str, b: int = 1) -> Literal['x']", "no longer offers: keyword a"),
        ("def it(a: str, *, b: int = 1) -> Literal['x']", "no longer offers: argument 1 is b"),
        ("def it(a: str, b: int = 2) -> Literal['x']", "no longer offers: b defaults to 1"),
        ("def it(a: int, b: int = 1) -> Literal['x']", "no longer offers: a takes str"),
        ("def it(a: str, b: int = 1, *, c) -> Literal['x']", "now demands: argument c"),
        ("def it(a: str, b: int = 1) -> Literal['x'] | None", "now demands: giving NoneType"),
        ("def it(a: str, b: int = 1) -> Literal['y']", "no longer offers: giving 'x'"),
        ("async def it(a: str, b: int = 1) -> Literal['x']", "no longer offers: is called"),
    ],
)
def test_a_function_may_only_grow(definition, found):
    before = defined("def it(a: str, b: int = 1) -> Literal['x']: ...")
    now = breaks("add_python", before, defined(f"{definition}: ..."))
    assert any(line.endswith(found) for line in now) if found else now == []


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ("a: str; b: int; c: int", []),
        ("a: str", ["it.b is gone"]),
        ("a: str; b: str", ["it.b now demands: giving str"]),
    ],
)
def test_a_record_may_only_gain_fields(fields, found):
    before, after = (defined(f"@dataclass\nclass it: {text}") for text in ("a: str; b: int", fields))
    assert breaks("add_python", before, after) == found


@pytest.mark.parametrize(
    ("parameters", "found"),
    [
        ("run: str, key: str = None, more: bool = False", []),
        ("run: str, name: str = None", ["it no longer offers: --key"]),
        ("run: str, step: str, key: str = None", ["it now demands: argument 1"]),
    ],
)
def test_a_command_may_only_gain_optional_flags(parameters, found):
    def command(text):
        app = typer.Typer(add_completion=False)
        app.command()(defined(f"def it({text}): ..."))
        return typer.main.get_command(app)

    assert breaks("add_command", command("run: str, key: str = None"), command(parameters)) == found


def test_a_moved_route_and_a_changed_json_field_are_noticed():
    before, after = FastAPI(), FastAPI()
    before.get("/runs")(lambda: None)
    after.get("/all-runs")(lambda: None)
    assert breaks("add_routes", before, after) == ["it GET /runs is gone"]
    assert breaks("add_json", [{"a": 1}], [{"a": 2, "b": 3}]) == []
    assert breaks("add_json", [{"a": 1}], [{"a": "1"}]) == ["it no longer offers: $[].a is int"]


def test_the_released_fixture_runs_the_release(released, deployment):
    old = released.on(deployment)
    where = [sys.executable, "-c", "import handfast.api, handfast.events; print(handfast.api, handfast.events)"]
    assert subprocess.check_output(where, env=old.env, text=True).count(str(released.folder)) == 2
    assert old.cli("status", "--json").stdout.strip() == "[]"


def test_without_the_released_commit_its_tests_skip(tmp_path):
    with pytest.raises(pytest.skip.Exception, match="lacks the released commit"):
        Released.unpack(tmp_path, "0" * 40)


def test_todays_code_may_not_write_the_fixtures():
    check = "from tests.release.make_fixtures import require_the_release; require_the_release()"
    assert (
        "is not d1717b0"
        in subprocess.run([sys.executable, "-c", check], cwd=ROOT, capture_output=True, text=True).stderr
    )
