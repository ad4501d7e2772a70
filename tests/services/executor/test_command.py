import asyncio
import json
import os
import select

import pytest

from tests.support.checks import act, refused

PARAMS = "params: {name: text, amount: optional decimal}\n"


async def script(body, argv="", params=None, settings=None, **options):
    text = f"{PARAMS}action: {{kind: command, argv: [./save, {argv}]}}"
    files = {"save": f"#!/bin/sh\n{body}\n".encode()}
    return await act(text, params or {"name": "Ann"}, settings, files=files, **options)


async def test_a_value_is_one_argument_and_the_inputs_are_on_stdin(tmp_path):
    name = f"a b; touch {tmp_path}/x $(touch {tmp_path}/x) '\""
    report = await script('printf "%s\\n" "$#" "$1" >&2; cat >&2', '"{name}"', {"name": name, "amount": "125.10"})
    count, argument, stdin = report.detail.splitlines()
    assert (count, argument, list(tmp_path.iterdir())) == ("1", name, [])
    assert json.loads(stdin, parse_float=str) == {"name": name, "amount": "125.10", "step_key": "the-step-key"}


async def test_a_value_cannot_become_an_option():
    with refused("template.unsafe_value"):
        await script("", '"{name}"', {"name": "--force"})
    for argv in ('--, "{name}"', '"--name={name}", "{amount}"'):
        assert (await script("", argv, {"name": "--force", "amount": "-1.50"})).status == "replied"


async def test_it_gets_its_own_systems_environment_and_a_folder_that_is_removed(monkeypatch):
    monkeypatch.setenv("OTHER_SYSTEMS_TOKEN", "theirs")
    report = await script('echo "$PWD:$TOKEN:$OTHER_SYSTEMS_TOKEN" >&2', settings={"env": {"TOKEN": "ours"}})
    folder, *seen = report.detail.strip().split(":")
    assert seen == ["ours", ""] and not os.access(folder, os.F_OK)


@pytest.mark.parametrize(
    ("body", "status", "model_calls"),
    [
        ("""echo working; echo '{"model_calls": 0}'""", "replied", 0),
        ("""printf '{\\n"model_calls": 3\\n}'; exit 1""", "failed", 3),
        ("""head -c 5000000 /dev/zero; echo; echo '{"model_calls": 2}'""", "replied", 2),
        ("", "replied", None),
        ("""echo '{"model_calls": false}'""", "replied", None),
        ("""echo '{"model_calls": -1}'""", "replied", None),
        ("kill -9 $$", "failed", None),
    ],
    ids=range(7),
)
async def test_model_calls_come_from_its_report_and_unknown_is_not_zero(body, status, model_calls):
    report = await script(body)
    assert (report.status, report.model_calls) == (status, model_calls)


async def test_a_missing_program_stops_the_step_before_the_claim():
    with refused("site.not_installed", "no-such-program"):
        await act("action: {kind: command, argv: [no-such-program]}")


@pytest.mark.parametrize("ending", ["timeout", "exit", "cancel"])
async def test_no_child_of_it_lives_on(tmp_path, ending):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    async def next_bytes():
        assert (await asyncio.to_thread(select.select, [reader], [], [], 60))[0]
        return os.read(reader, 100)

    body = f"exec 3>{pipe}; trap '' TERM; sleep 120 & echo started >&3; {'exit' if ending == 'exit' else 'wait'}"
    running = asyncio.create_task(script(body, seconds=2 if ending == "timeout" else 120))
    assert await next_bytes() == b"started\n"
    if ending == "cancel":
        running.cancel()
    else:
        assert (await running).status == {"timeout": "unanswered", "exit": "replied"}[ending]
    assert await next_bytes() == b""  # A pipe ends only when the last process that holds it has.
    os.close(reader)
