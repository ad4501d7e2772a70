import re

from tests.support.pages import DOCS

ROOT = DOCS.parent


def test_every_claim_names_tests_that_exist():
    rows = re.findall(r"^\|.*\|([^|]*)\|$", (ROOT / "SECURITY.md").read_text(), re.MULTILINE)
    claims = [re.findall(r"`(\w+)`", cell) for cell in rows if cell not in (" Test ", "---")]
    assert claims and all(claims)
    source = "\n".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    # A dishonest holder's breach is a case of one test, and goes by its function's name.
    known = {*re.findall(r"^(?:async )?def (test_\w+)", source, re.MULTILINE)}
    known |= {*re.findall(r'^    (\w+): "\w+",$', source, re.MULTILINE)}
    assert [name for names in claims for name in names if name not in known] == []
