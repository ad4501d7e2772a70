"""The demo's folder: bundles, cases, config, admissions and the process that joins them."""

import shutil
from importlib.resources import as_file, files
from pathlib import Path

from handfast import api
from handfast.demo.apps import App

STEPS = ("intake", "posting")
PROCESS = "referral"
VISIT = "visit"  # A second process: the step `opening`, and then `posting` if the visit is billable.
RECOMMENDED = (
    "patience: 60   # Seconds for which a step waits out an app that is down.\n"
    "keep_bundles: true   # A run ends on the version of a bundle that it began on.\n"
)


def lay_out(folder: Path, emr: App, billing: App, settings: str = "") -> Path:
    """Write the bundles, cases, `deploy.yaml` and keys. Returns the config's path."""
    with as_file(files(__package__) / "folder") as source:
        shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = folder / "deploy.yaml"
    config.write_text(
        "approval: not_gated   # Try each_item, and a person is asked before each save.\n"
        f"{settings}"
        "systems:\n"
        "  emr:\n"
        f'    act:  {{url: "{emr.url}"}}\n'
        f'    read: {{url: "{emr.url}", database: "sqlite:///emr.db"}}\n'
        "  billing:\n"
        f'    act:  {{url: "{billing.url}", database: "sqlite:///billing.db"}}\n'
        '    read: {database: "sqlite:///billing.db"}\n'
    )
    api.init(config)
    return config


async def qualify(session: api.Session, folder: Path, step: str) -> api.Qualification:
    return await api.qualify(session, folder / step, folder / f"cases/{step}.yaml", folder / f"admissions/{step}.json")


def write_process(folder: Path) -> Path:
    shutil.rmtree(folder / PROCESS, ignore_errors=True)
    api.process(
        folder / PROCESS,
        {step: folder / step for step in STEPS},
        {step: folder / f"admissions/{step}.json" for step in STEPS},
        handoffs=["intake.patient_id=posting.patient_id"],
        name=PROCESS,
    )
    return folder / PROCESS
