import re
import tempfile

import pytest

from tests.support.deployment import Deployment


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    """Where sandboxes are made, so that a test sees only its own."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture(params=["os_sandbox", "trusted_local"])
def profile(request):
    return request.param


@pytest.fixture(scope="session")
def manual(request):
    return (request.config.rootpath / "docs/code.md").read_text()


@pytest.fixture
def example(tmp_path, manual):
    """A deployment with the files that the manual shows."""
    with Deployment(tmp_path) as deployment:
        for name, text in re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", manual, re.MULTILINE | re.DOTALL):
            deployment.write(name, text)
        yield deployment
