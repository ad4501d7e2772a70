"""What the commands say, as it is put to someone with no terminal."""

import pytest

from handfast.console import row_words, words
from handfast.operations.worklist.results import RowResult

ARABIC = "\u0645\u062d\u0645\u062f"


@pytest.mark.parametrize(
    ("remedy", "shown"),
    [
        (
            "Look at the record, then: handfast reconcile 5b0c visit --saved (or --not-saved).",
            "Look at the record, and answer for it in the inbox.",
        ),
        ("Type it again as text or, if it is right, add `--as-typed mrn`.", "Type it again as text."),
        ("Remove one or, if both are to be entered, tell them apart with `--key-column HEADING`.", "Remove one."),
        (
            "To run a corrected row, add `--retry-halted`.",
            'To run a corrected row, choose "Try stopped rows again too".',
        ),
        ("Correct that run with `handfast resume 5b0c --param NAME=VALUE`.", "Correct that run on its own page."),
        ("Say which: `--date-order dmy` or `--date-order mdy`. Run the same command again.", ""),
        ("Put those in the file, or go on with: handfast resume 5b0c.", ""),
    ],
)
def test_advice_names_no_command(remedy, shown):
    assert words.without_commands(remedy) == shown


def test_each_mistake_of_a_row_is_named_by_its_column():
    cause = "column Day: The parameter day must be a date. column Bill: The parameter billable must be true or false."
    shown = row_words.cause(RowResult(row=2, next="", code="param.mistyped", cause=cause))
    assert shown == "Column Day: It must be a date. Column Bill: It must be true or false."


@pytest.mark.slow
async def test_a_date_after_an_arabic_name_keeps_its_order(page):
    await page.set_content(f"<bdi>{words.work_title(f'<b>Visit of {ARABIC} 2026-03-05')}</bdi>")
    assert await page.locator("body").inner_text() == f"<b>Visit of {ARABIC} 2026-03-05"
    left_of = """part => {
        const text = document.evaluate(`//text()[contains(., '${part}')]`, document).iterateNext(), range = new Range();
        range.setStart(text, text.data.indexOf(part));
        range.setEnd(text, text.data.indexOf(part) + part.length);
        return range.getBoundingClientRect().left;
    }"""
    places = [await page.evaluate(left_of, part) for part in (ARABIC, "2026", "03", "05")]
    assert places == sorted(places)
