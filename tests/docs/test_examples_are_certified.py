import re
import shutil

import pytest

from handfast import api
from tests.support.pages import DOCS

PAGES = [
    page for page in sorted(DOCS.rglob("*.md")) if re.search(r"^schema_version: handfast.capa", page.read_text(), re.M)
]
FOLDERS = [
    DOCS / "examples/work-orders",
    DOCS / "examples/fhir-to-tryton",
    DOCS.parent / "services/handfast/demo/folder",
]


def warnings(folder):
    """Of its bundles together, since some warnings are of a pair."""
    bundles = {f"step{index}": path.parent for index, path in enumerate(sorted(folder.glob("*/capability.yaml")))}
    assert bundles
    return api.certify(api.compose(folder / "all", bundles) if len(bundles) > 1 else bundles["step0"]).warnings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_capabilities_get_no_warning(page, tmp_path):
    for index, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)):
        if "schema_version: handfast.capability/" in block and "\nreads:" in block:  # Not yet so, before `learn`.
            (tmp_path / str(index)).mkdir()
            (tmp_path / f"{index}/capability.yaml").write_text(block)
    if not any(tmp_path.iterdir()):
        pytest.skip("its checks are learned; the test that follows the page certifies them")
    assert warnings(tmp_path) == ()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_examples_capabilities_get_no_warning(folder, tmp_path):
    assert warnings(shutil.copytree(folder, tmp_path / "example")) == ()


def test_the_work_order_process_gets_no_warning(deployment):
    shutil.copytree(FOLDERS[0], deployment.folder, dirs_exist_ok=True)
    for path in deployment.folder.glob("*/capability.yaml"):
        deployment.admit(path.parent.name)
    parent = api.process_from_spec(deployment.folder / "work-order.yaml", deployment.folder / "parent").path
    result = api.certify(parent, config=deployment.config)
    assert (result.certified, result.warnings) == (True, ())
