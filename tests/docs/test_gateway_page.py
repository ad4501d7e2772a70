import json
import re
import subprocess

import pytest
import yaml

from tests.support.pages import DOCS
from tests.support.ports import free_port


@pytest.mark.slow
@pytest.mark.no_settling
def test_the_curl_example_saves_once_however_often_it_is_sent(clinic):
    page = (DOCS / "operator/gateway.md").read_text().replace("8471", str(free_port()))
    settings, commands, curl, *_ = re.findall(r"^```\w+\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    clinic.configure(**yaml.safe_load(settings))
    clinic.env |= {"CRM_TOKEN": "only-for-tests", "no_proxy": "127.0.0.1"}
    for command in re.findall(r"^handfast (.*) &$", commands, re.MULTILINE):
        clinic.until_ready(clinic.start(*command.split()))

    first, again = (json.loads(subprocess.check_output(["bash", "-c", curl], env=clinic.env)) for _ in range(2))
    assert (first["outcome"], again) == ("VERIFIED", first)
    assert (len(clinic.emr.saves_received), len(clinic.billing.saves_received)) == (1, 1)
    assert "125.10" in str(clinic.billing.saves_received)
