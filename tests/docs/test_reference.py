"""The manual against the code. `make docs` also checks its anchors and its navigation."""

import re

from handfast import api
from handfast.contracts.process.own import _KNOWN_STOPS
from handfast.events.log.slots import Slot
from handfast.events.views.troubles import KINDS
from handfast.services.site.config import Settings
from tests.docs import generated
from tests.docs.generated import codes, commands, settings
from tests.support.pages import DOCS, blocks

PAGES = [*sorted(DOCS.rglob("*.md")), DOCS.parent / "README.md"]


def test_the_generated_parts_of_the_pages_are_current():
    stale = [page.name for page in PAGES if generated.filled(text := page.read_text(), generated.KEPT_IN_PAGES) != text]
    assert stale == [], "Run `python -m tests.docs.generated`."


def test_every_generated_part_has_its_place():
    placed = [name for page in PAGES for name in generated.PART.findall(page.read_text())]
    assert sorted(placed) == sorted(generated.ALL)


def test_nested_settings_are_listed_with_their_defaults():
    defaults = {name: default for name, default, _ in settings.rows(Settings, "", {})}
    assert defaults["`systems`"] == "required"
    assert defaults["`gateway.requests_per_minute`"] == "`3000`"
    assert defaults["`systems.NAME.act.oauth2.secret_in`"] == "`header`"


def test_every_code_that_a_spec_may_allow_is_listed_with_its_words():
    catalogue = codes.catalogue()
    assert set(_KNOWN_STOPS) <= set(catalogue)
    assert ("The run has not ended.", "Let it end, or cancel it.") in catalogue["resume.open"]


def test_every_code_has_a_cause_and_every_rule_and_trouble_is_listed():
    catalogue = codes.catalogue()
    wordless = [code for code, said in catalogue.items() if not any(re.search("[a-z]{2}", cause) for cause, _ in said)]
    assert wordless == [], "Add them to DESCRIBED in tests/docs/generated/codes.py."
    assert set(KINDS) <= set(catalogue)
    rules = (DOCS / "reference/log-format.md").read_text().partition("| `rule.` |")[2].partition("\n\n")[0]
    stated = {f"rule.{name}" for row in rules.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert stated == {code for code in catalogue if code.startswith("rule.")}


def test_the_logs_format_has_every_slot():
    rows = re.findall(r"^\| (`.*?) \| (?:log|run|step)", (DOCS / "reference/log-format.md").read_text(), re.MULTILINE)
    assert set(Slot) <= set(re.findall(r"`(\w+)`", " ".join(rows)))


def typed_commands(page):
    lines = [line for _, block in blocks(page) for line in block.replace("\\\n", " ").splitlines()]
    for line in lines + re.findall(r"`(handfast [^`]+)`", page.read_text()):
        if typed := re.match(r"\s*(?:\$ |\w+=\$\()?handfast ([a-z][^|&#<>]*)", line):
            yield typed[1].rstrip(") ").split()


def test_every_command_and_flag_that_a_page_types_exists():
    flags = {
        name: {"--help", *(flag for param in command.params for flag in param.opts + param.secondary_opts)}
        for name, command in commands.every_command()
    }
    typed = [(page, words) for page in PAGES for words in typed_commands(page)]
    assert len(typed) > 100
    for page, words in typed:
        known = flags.get(words[0]) or flags.get(" ".join(words[:2]))
        assert known and {word.partition("=")[0] for word in words if word.startswith("--")} <= known, (page, words)


def test_every_function_that_a_page_names_is_public():
    named = {name for page in PAGES for name in re.findall(r"(?<![\w./])api\.(\w+)(?![\w.])", page.read_text())}
    assert named and named <= set(api.__all__)
