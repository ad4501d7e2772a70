import json
from pathlib import Path

import pytest
import yaml
from cloudevents.core.formats.json import JSONFormat
from jsonschema import Draft202012Validator

from handfast.events.views import notices
from tests.docs.schemas import FOLDER, documents

ROOT = Path(__file__).parents[2]


def problems(name, document):
    schema = json.loads((FOLDER / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return [error.json_path for error in Draft202012Validator(schema).iter_errors(document)]


def test_the_published_schemas_are_those_of_the_code():
    published = {path.name: path.read_text() for path in FOLDER.glob("*.json")}
    stale = {name for name, _ in published.items() ^ documents().items()}
    assert not stale, "Run `python -m tests.docs.schemas`."


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("capability", "services/handfast/demo/folder/*/capability.yaml"),
        ("capability", "docs/examples/*/*/capability.yaml"),
        ("cases", "services/handfast/demo/folder/cases/*.yaml"),
        ("deploy", "services/handfast/operations/deployment/deploy.yaml"),
        ("deploy", "docs/examples/*/deploy.yaml"),
        ("cases", "docs/examples/*/cases/*.yaml"),
        ("topology", "deploy/topology.yaml"),
    ],
)
def test_the_files_that_ship_fit_their_schemas(name, pattern):
    found = [problems(name, yaml.safe_load(path.read_text())) for path in ROOT.glob(pattern)]
    assert found
    assert not any(found), found


def test_a_misspelt_field_does_not_fit():
    text = (ROOT / "services/handfast/demo/folder/intake/capability.yaml").read_text()
    assert set(problems("capability", yaml.safe_load(text.replace("method:", "metod:")))) == {"$.action"}


def test_events_and_notices_are_cloudevents_and_fit_their_channels(story):
    api = json.loads((FOLDER / "asyncapi.json").read_text())
    messages = [(entry.subject.split(".")[2], entry.data) for entry in story.entries]
    for run_id in story.ids.values():
        told = notices.of_run(story.ledger.run(run_id), 0)
        messages += [(f"notice-{notice.data.kind}", notice.model_dump_json().encode()) for notice in told]
    assert {"request", "receipt", "notice-halt"} <= {channel for channel, _ in messages}
    for channel, data in messages:
        payload = api["channels"][channel]["messages"][channel]["payload"]
        Draft202012Validator(payload | {"components": api["components"]}).validate(json.loads(data))
        assert JSONFormat().read(None, data).get_type().startswith("handfast.")
