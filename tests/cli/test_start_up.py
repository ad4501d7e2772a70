"""What a process loads is most of what a command costs."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from handfast import api, cli

HEAVY = {"aiohttp", "fastapi", "faststream", "openpyxl", "rich", "sqlalchemy", "uvicorn"}


def printed_by(program, *arguments, folder=None):
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_importing_the_whole_api_loads_no_library_that_only_some_commands_need():
    loaded = printed_by("import sys; from handfast.api import *; print(*sys.modules)")
    assert "handfast.operations.worklist.running" in loaded
    assert HEAVY & loaded == set()


def test_a_public_name_loads_only_its_own_part():
    loaded = printed_by("import sys; from handfast.api import Refusal; print(*sys.modules)")
    assert "handfast.contracts.refusal" in loaded
    assert "handfast.operations" not in loaded


@pytest.mark.no_settling
def test_beside_a_server_everyday_commands_load_no_service(clinic):
    program = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from handfast.cli import main
main()
"""
    clinic.serve()
    loaded = printed_by(program, *clinic.arguments(), folder=clinic.folder)
    (run,) = (clinic.folder / "runs").iterdir()
    loaded |= printed_by(program, "status", run.name, folder=clinic.folder)
    assert "handfast.services.host" in loaded
    assert {*HEAVY, "handfast.services.building", "handfast.cli.authoring"} & loaded == set()


def test_it_names_its_version(deployment):
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert deployment.cli("--version").stdout == f"handfast {declared}\n"


def test_the_api_lists_its_names_and_has_no_others():
    assert set(api.__all__) <= set(dir(api))
    with pytest.raises(AttributeError, match="has no attribute 'runn'"):
        api.runn  # noqa: B018


def test_a_program_can_still_give_nats_py_a_websocket():
    program = """
import asyncio, handfast.services.nats, nats.aio.transport
async def main():
    async with nats.aio.transport.WebSocketTransport()._client as session:
        print(type(session).__module__)
asyncio.run(main())
"""
    assert printed_by(program) == {"aiohttp.client"}


@pytest.mark.parametrize(("word", "group"), cli.EVERYDAY.items())
def test_an_everyday_command_is_in_the_module_that_is_loaded_for_it(word, group):
    assert word in typer.main.get_command(cli._app_of([group])).commands
