import json
import os
import shutil
import tomllib
from pathlib import Path

import pytest

from handfast.contracts.capability.definition import Capability
from handfast.contracts.documents import parse_yaml
from handfast.services.site import kinds
from tests.support.checks import refused, source

EXAMPLE = Path(__file__).parents[2] / "docs/examples/plugin"
CASES = """
trials: 3
cases:
  - {name: normal, expect: verified, params: {account: A, number: "Q-{trial}", amount: 125.10}}
  - {name: entered-before, expect: halted, params: {account: A, number: OLD, amount: 1}}
"""


def install(folder, entry_points):
    """Leave in a folder what an installer leaves of a package's entry points."""
    (metadata := folder / "plugin-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, named in entry_points.items():
            print(f"[{group}]", *(f"{kind} = {target}" for kind, target in named.items()), sep="\n", file=file)


def test_the_documented_plugin_adds_a_read_and_an_action(deployment):
    site = shutil.copytree(EXAMPLE, deployment.folder / "site")
    install(site, tomllib.loads((site / "pyproject.toml").read_text())["project"]["entry-points"])
    deployment.env["PYTHONPATH"] = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    daybook = deployment.write("daybook.jsonl", '{"account": "A", "number": "OLD", "amount": "1"}\n')
    deployment.configure(systems={"books": {side: {"options": {"daybook": str(daybook)}} for side in ("act", "read")}})
    deployment.cli("qualify", site / "entry", "--cases", deployment.write("cases.yaml", CASES), "--out", "entry.json")
    assert [json.loads(line)["amount"] for line in daybook.read_text().splitlines()] == ["1", *["125.10"] * 3]


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("no_such_module:Reader", "site.not_installed"),
        ("json:Reader", "site.bad_plugin"),
        ("json:loads", "site.bad_plugin"),
    ],
)
def test_a_faulty_plugin_is_named_and_cannot_replace_a_kind_of_ours(tmp_path, monkeypatch, request, target, code):
    install(tmp_path, {kinds.READS_GROUP: {"faulty": target, "rest": target}})
    monkeypatch.syspath_prepend(tmp_path)
    kinds._installed.cache_clear()
    request.addfinalizer(kinds._installed.cache_clear)
    text = source("reads: {it: {kind: rest, key: id, path: /}}").encode()
    assert parse_yaml(Capability, text, "capability.yaml", kinds.KINDS).reads["it"].rank == 1
    with refused(code, "`faulty`"):
        parse_yaml(Capability, text.replace(b"rest", b"faulty"), "capability.yaml", kinds.KINDS)
