"""What the sheet shows is what is sent, or the file is refused with the cell, both readings and the option."""

import re

import pytest

from handfast.operations.worklist import workbook
from handfast.operations.worklist.reading import Reading
from handfast.operations.worklist.results import RowResult, skipped
from handfast.operations.worklist.rows import read_table
from tests.operations.worklist.test_files import plan
from tests.support.people import refused
from tests.support.workbooks import MAIN, Xml, formula, merges, package, rewritten, write_results, xlsx

NOTES = [["mrn", "value"], ["1", "a"], ["2"], ["3"], ["4", "b"]]
MARCH_4 = 46085


@pytest.fixture
def read(tmp_path):
    def read(content, kind="text", skip_bad_rows=False, **reading):
        path = tmp_path / "list"
        path.write_bytes(content)
        parent = plan({"mrn": "text", "value": kind}, optional=["value"])
        return read_table(path, parent, {}, Reading(timezone="UTC", **reading), skip_bad_rows=skip_bad_rows)

    return read


def one(cell, **options):
    return xlsx([["mrn", "value"], ["1", cell]], **options)


def values(table):
    return [row.texts.get("value") for row in table.rows]


@pytest.mark.parametrize(
    ("kind", "cell", "sent"),
    [
        ("decimal", (formula(1250.1 - 1200), "0.00"), "50.10"),
        ("decimal", (formula(1250.1 - 1200), 44), "50.10"),
        ("decimal", (formula(1200 - 1250.1), 39), "-50.10"),
        ("decimal", (formula(123456789.1 - 123456789), r"#,##0.00\ [$€-407]"), "0.10"),
        ("decimal", formula(1250.1 - 1200), "50.1"),
        ("decimal", formula(1000000.1 - 1000000), "0.1"),
        ("decimal", (formula(0.1 + 0.2 - 0.3), 4), "0.00"),
        ("decimal", (0, 43), "0"),
        ("decimal", (12, r"0\%"), "12"),
        ("decimal", 40.7127753123, "40.7127753123"),
        ("decimal", 1.5e-07, "0.00000015"),
        ("integer", (formula(1250.1 - 1200 + 0.9), 3), "51"),
        ("integer", (1742, "00000"), "1742"),
        ("text", (1742, "00000"), "01742"),
        ("text", (formula(1250.1 - 1200), 2), "50.10"),
        ("text", 123456789012345, "123456789012345"),
        ("text", ("a", 43), "a"),
        ("boolean", (1, "0.00"), "true"),
        ("boolean", Xml('t="b"><v>0</v>'), "false"),
        ("date", (MARCH_4 + 0.4, 14), "2026-03-04"),
        ("date", (MARCH_4, 31), "2026-03-04"),
        ("date", (MARCH_4, r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy"), "2026-03-04"),
        ("date", (MARCH_4, "[$-407]d. mmmm yyyy"), "2026-03-04"),
        ("date", (Xml('t="d"><v>2026-03-04T00:00:00</v>'), 14), "2026-03-04"),
        ("datetime", (MARCH_4 + 0.39583333, 22), "2026-03-04T09:30:00+00:00"),
        ("text", "a_x000D_\nb", "a\nb"),
        ("text", "a_x000d__x000a_b_x000D_c", "a\nb\nc"),
        ("text", "a_x0009_b_x00e9__xD83D__xDE00_", "a\tbé😀"),
        ("text", "_x005F_x000D_", "_x000D_"),
        ("text", "box005F_1", "box005F_1"),
        ("text", Xml('t="inlineStr"><is><t>a_x000D_\nb</t></is>'), "a\nb"),
        ("text", Xml('t="str"><f>A1</f><v>a_x000D_\nb</v>'), "a\nb"),
        ("text", Xml('t="str"><f>A1</f><v></v>'), None),
        ("text", Xml('t="inlineStr"><is><r><t>東</t></r><r><t>京</t></r><rPh><t>とうきょう</t></rPh></is>'), "東京"),
    ],
)
def test_what_the_sheet_shows_is_sent(read, kind, cell, sent):
    assert values(read(one(cell), kind)) == [sent]


@pytest.mark.parametrize(
    ("kind", "cell", "looks", "as_typed", "as_stored"),
    [
        ("decimal", (formula(19.99 * 1.075), "0.00"), "21.49", "21.49", "21.48925"),
        ("decimal", (21.485, 7), "$21.49", "21.49", "21.485"),
        ("decimal", (21.5, 3), "22", "22", "21.5"),
        ("decimal", (0.004, 2), "0.00", "0.00", "0.004"),
        ("decimal", formula(1 / 3), "0.333333333", "0.333333333", "0.333333333333333"),
        ("decimal", (1234567, '#,##0,"k"'), "1,235k", "1235", "1234567"),
        ("decimal", (-80, "0.00;[Red]0.00"), "80.00", "80.00", "-80"),
        ("decimal", (0.1234, "0%"), "12%", "0.12", "0.1234"),
        ("decimal", (80, ";;;"), "", None, "80"),
        ("text", (21391234, "00000-0000"), "02139-1234", "02139-1234", "21391234"),
        ("text", (5551234567, "(000) 000-0000"), "(555) 123-4567", "(555) 123-4567", "5551234567"),
        ("text", (1742, '"R-"00000'), "R-01742", "R-01742", "1742"),
        ("text", (1.234, "0.00"), "1.23", "1.23", "1.234"),
        ("text", ("17", '"ID-"@'), "ID-17", "ID-17", "17"),
        ("text", (MARCH_4, 16), "4-Mar", "4-Mar", "2026-03-04"),
        ("text", (0.75, 18), "6:00 PM", "6:00 PM", "18:00:00"),
        (
            "datetime",
            (MARCH_4 + 0.75, "d/m/yyyy"),
            "4/3/2026",
            "2026-03-04T00:00:00+00:00",
            "2026-03-04T18:00:00+00:00",
        ),
    ],
)
def test_where_it_stores_something_else_the_refusal_has_both_and_either_can_be_chosen(
    read, kind, cell, looks, as_typed, as_stored
):
    with refused("worklist.damaged") as raised:
        read(one(cell), kind)
    stored = as_stored.removesuffix("+00:00")
    assert "(B2)" in raised.value.cause and f"shows {looks!r} and stores {stored!r}" in raised.value.cause
    assert re.findall("`(.*?)`", raised.value.remedy) == ["--as-typed value", "--as-stored value"]
    assert values(read(one(cell), kind, as_typed=["value"])) == [as_typed]
    assert values(read(one(cell), kind, as_stored=["value"])) == [as_stored]


def test_as_typed_keeps_the_zeros_of_every_cell_in_the_column(read):
    zips = xlsx([["mrn", "value"], ["1", (1742, "00000")], ["2", (21391234, "00000-0000")]])
    assert values(read(zips, as_typed=["value"])) == ["01742", "02139-1234"]


@pytest.mark.parametrize(
    ("kind", "cell", "stored"),
    [
        ("decimal", (0.3, 12), "0.3"),
        ("decimal", (123456, 11), "123456"),
        ("date", (MARCH_4, 17), "2026-03-04"),
        ("date", (45, 14), "1900-02-14"),
    ],
)
def test_where_what_it_shows_is_no_such_value_only_what_it_stores_can_be_chosen(read, kind, cell, stored):
    with refused("worklist.damaged") as raised:
        read(one(cell), kind, as_typed=["value"])
    assert re.findall("`(.*?)`", raised.value.remedy) == ["--as-stored value"]
    assert values(read(one(cell), kind, as_stored=["value"])) == [stored]


@pytest.mark.parametrize(
    ("content", "kind", "says"),
    [
        (one(Xml('t="e"><v>#GETTING_DATA</v>')), "text", "error"),
        (one((-1, 14)), "date", "error"),
        (one("_xD83D_"), "text", "lost a character"),
        (one(formula(0), book='<calcPr fullCalcOnLoad="1"/>'), "decimal", "never calculated"),
        (xlsx([*NOTES, [Xml("><f>A1</f>")]]), "text", "never calculated"),
        (xlsx([["mrn", "value"], ["1", (5, 7)], ["2", (5, "0.00[$€]")]]), "decimal", "$ and €"),
        (xlsx(NOTES, sheet='state="veryHidden"'), "text", '--sheet "One"'),
        (rewritten(xlsx(NOTES), lambda xml: f'<!DOCTYPE a [<!ENTITY b "c">]>{xml}'), "text", "damaged"),
        (rewritten(xlsx(NOTES), lambda xml: xml.replace("</sheetData>", "")), "text", "damaged"),
        (b"mrn,value\n1,a\0b\n", "text", "row 2, column value: The cell holds a NUL"),
        (b"mrn,value\r\n1,a\r\n" + bytes(99), "text", "row 3, column mrn: The cell holds a NUL"),
        ("mrn,value\n1,a\n".encode("utf-16-be"), "text", "--encoding utf-16"),
        (b"mrn,value\n1,03/04/2026\n", "date", "2026-04-03 with its day first, and 2026-03-04"),
        (b"mrn,value\n1,1.200\n", "decimal", "1.200 with a decimal point, and 1200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(read, content, kind, says):
    with pytest.raises(Exception, match=re.escape(says)):
        read(content, kind)


def test_dates_may_count_from_1904(read):
    assert values(read(one((MARCH_4 - 1462, 14), book='<workbookPr date1904="true"/>'), "date")) == ["2026-03-04"]


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub("<(/?)(?=[a-z])", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: xml.replace(MAIN, "http://purl.oclc.org/ooxml/spreadsheetml/main"),
        lambda xml: re.sub(' r="[A-Z]*[0-9]+"', "", xml),
        lambda xml: xml.encode("utf-16"),
        lambda xml: xml.replace("text.xml", "Text.XML").replace("styles.xml", "absent.xml"),
    ],
    ids=["prefixes", "strict", "no cell names", "UTF-16", "part names"],
)
def test_the_standards_other_spellings_are_read_alike(read, change):
    assert values(read(rewritten(xlsx(NOTES), change))) == ["a", None, None, "b"]


@pytest.mark.parametrize(
    ("lines", "merge", "cell", "every", "first"),
    [
        (NOTES, "B2:B4", "B3", ["a", "a", "a", "b"], ["a", None, None, "b"]),
        (NOTES, "B2:C3", "B3", ["a", "a", None, "b"], ["a", None, None, "b"]),
        (NOTES, "B2:B1048576", "B5", ["a"] * 4, ["a", None, None, None]),  # The b is still stored, but not shown.
        (NOTES, "A3:B3", "B3", ["a", "2", None, "b"], ["a", None, None, "b"]),
    ],
)
def test_a_merged_cell_is_refused_until_it_is_said_which_cells_have_its_value(read, lines, merge, cell, every, first):
    content = xlsx(lines, after=merges(merge))
    with refused("worklist.ambiguous") as raised:
        read(content)
    assert f"({cell}): The cell is merged in {merge}" in raised.value.cause
    assert re.findall("`(.*?)`", raised.value.remedy) == ["--merged-cells all", "--merged-cells first"]
    assert values(read(content, merged_cells="all")) == every
    assert values(read(content, merged_cells="first")) == first


def test_merges_that_leave_no_doubt_need_no_option(read):
    lines = [["Title"], ["mrn", "value", None, "other"], ["1", "a", None, "x"], [None, "stale"], ["2"], ["3"]]
    content = xlsx(lines, after=merges("A1:D1", "B2:C2", "A3:A4", "B3:C4", "D3:D6", "B5:B6"))
    assert values(read(content)) == ["a", None, None]


@pytest.mark.parametrize("hidden", ['hidden="1"', 'hidden="true" outlineLevel="1"', 'ht="0" customHeight="1"'])
def test_hidden_rows_are_named_and_either_choice_can_be_made(read, hidden):
    content = xlsx([*NOTES, [], ["5"], ["6"]], rows=dict.fromkeys([2, 3, 4, 6, 8], hidden) | {5: 'hidden="false"'})
    with refused("worklist.hidden") as raised:
        read(content, skip_bad_rows=True)
    assert "rows 2-4, 8," in raised.value.cause
    assert re.findall("`(.*?)`", raised.value.remedy) == ["--hidden-rows skip", "--hidden-rows include"]
    assert [row.number for row in read(content, hidden_rows="include").rows] == [2, 3, 4, 5, 7, 8]
    visible = read(content, hidden_rows="skip")
    assert ([row.number for row in visible.rows], visible.hidden_rows) == ([5, 7], [2, 3, 4, 8])


@pytest.mark.parametrize("hidden", ['hidden="1"', 'hidden="true" outlineLevel="1"', 'width="0"'])
def test_a_hidden_column_counts_only_if_it_would_be_sent(read, hidden):
    content = xlsx(NOTES, before=f'<cols><col min="2" max="16384" {hidden}/></cols>')
    with refused("worklist.hidden") as raised:
        read(content)
    assert "value (B1)" in raised.value.cause
    assert values(read(content, hidden_columns="include")) == ["a", None, None, "b"]
    assert values(read(content, hidden_columns="skip")) == [None] * 4
    assert values(read(xlsx([["mrn", "old"], ["1", "a"]], before=f'<cols><col min="2" max="2" {hidden}/></cols>'))) == [
        None
    ]


def test_a_hidden_sheet_is_read_if_it_is_named(read):
    assert len(read(xlsx(NOTES, sheet='state="hidden"'), sheet="One").rows) == 4


HEADER = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
STRINGS = ["<t>mrn</t>", "<t>value</t>", "<t> </t>"]


@pytest.mark.parametrize(
    ("row", "count", "limit"),
    [
        ("<row><c><v>1</v></c><c><v>2</v></c></row>", 50_001, "50,000 rows"),
        ('<row><c r="SG1"><v>1</v></c></row>', 1, "500 columns"),
        ('<row><c r="SF1"><v>1</v></c></row>', 10_001, "5,000,000 cells"),
        ("<row>" + "<c/>" * 1000 + "</row>", 5001, "5,000,000 cells"),
    ],
    ids=lambda value: value if isinstance(value, str) and "<" not in value else "",
)
def test_a_workbook_past_a_limit_is_refused_before_its_rows_are_parsed(read, row, count, limit):
    unreadable = "<row><c><v>no number</v></c></row>"
    with refused("file.too_large") as raised:
        read(package(f"<sheetData>{HEADER}{unreadable}{row * count}</sheetData>", STRINGS))
    assert limit in raised.value.cause


def test_limits_hold_however_the_xml_is_spelled(read, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 7)
    with refused("file.too_large"):
        read(rewritten(xlsx(NOTES), lambda xml: xml.encode("utf-16")))


def test_blank_rows_and_the_header_again_do_not_count_towards_the_limit(read, monkeypatch):
    monkeypatch.setattr("handfast.operations.worklist.columns.MAX_ROWS", 1)
    blank, row = '<row><c t="s"><v>2</v></c><c t="s"><v>2</v></c></row>', "<row><c><v>7</v></c><c><v>8</v></c></row>"
    assert values(read(package(f"<sheetData>{(HEADER + blank) * 3}{row}</sheetData>", STRINGS))) == ["8"]


@pytest.mark.parametrize("name", ["results.csv", "results.xlsx"])
@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (xlsx([["mrn", "value"], ["1", "_x005F_x000D_"], ["2", 1234567890123456], ["3", (MARCH_4, 16)]]), "text"),
        (xlsx([["mrn", "value"], ["1", 5], ["2"]], after=merges("B2:B3")), "decimal"),
        (b"mrn,value\n1,5\n2,1,200.50\n", "decimal"),
    ],
    ids=["damaged", "merged", "shifted"],
)
def test_a_skipped_row_is_still_bad_in_the_results_file(read, tmp_path, name, content, kind):
    table, path = read(content, kind, skip_bad_rows=True), tmp_path / name
    write_results(path, table, [RowResult(row=2), *(skipped(row.number, row.problems) for row in table.bad_rows)])
    again = read(path.read_bytes(), kind, skip_bad_rows=True)
    assert [row.key for row in again.rows] == [row.key for row in table.rows]
    assert len(again.bad_rows) == len(table.bad_rows) > 0


def test_of_rows_with_one_key_none_is_run_unless_they_are_the_same(read):
    table = read(b"mrn,value\n1,a\n1,b\n2,a\n2,a\n", key_column="mrn", skip_bad_rows=True)
    assert ([row.number for row in table.rows], {row.number for row in table.bad_rows}) == ([4], {2, 3, 5})


def test_mixed_currencies_cannot_be_skipped(read):
    with refused("worklist.ambiguous"):
        read("mrn,value\n1,$5\n2,€5\n".encode(), "decimal", skip_bad_rows=True)
