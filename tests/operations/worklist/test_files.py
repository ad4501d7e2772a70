import csv
import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.operations.worklist import columns, sheets
from handfast.operations.worklist import workbook as workbooks
from handfast.operations.worklist.cells import ColumnReader, defused, tidy
from handfast.operations.worklist.grid import Cell
from handfast.operations.worklist.reading import Reading
from handfast.operations.worklist.results import RowResult
from handfast.operations.worklist.rows import read_table
from tests.support.history import interface, plan_of
from tests.support.people import refused
from tests.support.workbooks import write_results

TYPES = {"mrn": "text", "full_name": "text", "amount": "decimal", "seen_on": "date"}
CLEAN = 'mrn,full_name,amount,seen_on\n00123,"Núñez, A",125.10,2026-03-04\n00124,Lee,1200.50,2026-12-25\n'
ROWS = [
    {"mrn": "00123", "full_name": "Núñez, A", "amount": "125.10", "seen_on": "2026-03-04"},
    {"mrn": "00124", "full_name": "Lee", "amount": "1200.50", "seen_on": "2026-12-25"},
]


def plan(types, optional=()):
    params = {name: {"type": kind, "optional": name in optional} for name, kind in types.items()}
    steps = {name: interface("emr", "mrn", params=params, scope=None) for name in ("intake", "posting")}
    return plan_of(steps)


@pytest.fixture
def read(tmp_path):
    def read(content, types=TYPES, shared=None, optional=(), **reading):
        path = tmp_path / "list"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, plan(types, optional), shared or {}, Reading(**reading))

    return read


def workbook(**sheets):
    """A cell is a value, or a value and its number format."""
    book, out = openpyxl.Workbook(), io.BytesIO()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for row, line in enumerate(lines, 1):
            for column, cell in enumerate(line, 1):
                value, shown = cell if isinstance(cell, tuple) else (cell, None)
                made = sheet.cell(row, column, value)
                made.number_format = shown or made.number_format
    book.save(out)
    return out.getvalue()


SEMICOLONS = "mrn;full_name;amount;seen_on\n00123;Núñez, A;125,10;2026-03-04\n00124;Lee;1.200,50;25.12.2026\n"
AS_SAVED = {
    "a byte-order mark, and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "a separator line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "header case and spaces": CLEAN.replace("mrn,full_name,amount,seen_on", " MRN ,Full Name,AMOUNT:,SeenOn"),
    "a title": 'Referrals, by MRN,,\n"March"\n,,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n, ,,\n"),
    "extra columns": "".join(f"note,{line},,\n" for line in CLEAN.splitlines()),
    "the header again": CLEAN.replace("\n00124", "\n" + CLEAN.splitlines()[0] + "\n00124"),
    "protected zeros": CLEAN.replace("00123", '="00123"').replace("00124", "'00124"),
    "padding": CLEAN.replace("Lee", " Lee\xa0").replace(',"N', ', "N'),
    "accents apart from their letters": CLEAN.replace("ú", "u\u0301"),
    "money and month names": CLEAN.replace("1200.50", '"$1,200.50"').replace("2026-03-04", "04-Mar-2026"),
    "xlsx": workbook(
        Notes=[["Nothing here"]],
        March=[
            ["Referrals"],
            [],
            ["MRN", "Full name", None, "Amount", "Seen on"],
            [(123, "00000"), "Núñez, A", "x", (125.1, "#,##0.00"), date(2026, 3, 4)],
            [],
            ["00124", "Lee", None, (1200.3 + 0.2, "0.00"), datetime(2026, 12, 25)],  # noqa: DTZ001
        ],
    ),
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_same_rows_and_keys(read, way):
    table = read(AS_SAVED[way])
    assert [row.texts for row in table.rows] == ROWS
    assert [row.key for row in table.rows] == [row.key for row in read(CLEAN).rows]


def test_a_key_outlives_a_spreadsheets_dropping_a_trailing_zero_but_not_a_leading_one(read):
    clean = read(CLEAN).rows[0].key
    assert read(CLEAN.replace("125.10", "125.1")).rows[0].key == clean
    assert read(CLEAN.replace("00123", "123")).rows[0].key != clean


@pytest.mark.parametrize(
    ("kind", "cell", "option", "reading", "settled"),
    [
        ("date", "03/04/2026", "--date-order dmy", {"date_order": "dmy"}, "2026-04-03"),
        ("date", "03/04/2026", "--date-order mdy", {"date_order": "mdy"}, "2026-03-04"),
        ("decimal", '"1,200"', "--decimal-mark point", {"decimal_mark": "point"}, "1200"),
        ("decimal", '"1,200"', "--decimal-mark comma", {"decimal_mark": "comma"}, "1.200"),
        ("integer", "1.200", "--decimal-mark comma", {"decimal_mark": "comma"}, "1200"),
        ("text", "1.2E+15", "--as-typed value", {"as_typed": ["Value"]}, "1.2E+15"),
        ("text", "#N/A", "--as-typed value", {"as_typed": ["value"]}, "#N/A"),
        ("text", "Núñez", "--encoding cp1252", {"encoding": "cp1252"}, "Núñez"),
        ("datetime", "2026-07-04 9:30 PM", "--timezone", {"timezone": "America/Chicago"}, "2026-07-04T21:30:00-05:00"),
    ],
)
def test_an_ambiguous_cell_is_refused_with_its_row_its_column_and_the_option(
    read, kind, cell, option, reading, settled
):
    content, types = f"Title\nmrn,Value\n\n00123,{cell}\n".encode("cp1252"), {"mrn": "text", "value": kind}
    with pytest.raises(Exception, match=f"row 4, column Value: .*\n.*{option}") as raised:
        read(content, types)
    assert raised.value.code.startswith("worklist.")
    assert read(content, types, **reading).rows[0].texts["value"] == settled


@pytest.mark.parametrize(
    ("kind", "cell", "text"),
    [
        ("decimal", "(1,200.50)", "-1200.50"),
        ("decimal", "1\u202f200,5 €", "1200.5"),
        ("decimal", "80.25-", "-80.25"),
        ("text", "Lee\xa0Ann", "Lee Ann"),
        ("decimal", "1,200,000", "1200000"),
        ("decimal", "0.125", "0.125"),
        ("decimal", ".5", "0.5"),
        ("integer", "12.00", "12"),
        ("boolean", "Yes", "true"),
        ("date", "12/25/2026", "2026-12-25"),
        ("date", "4/4/2026", "2026-04-04"),
        ("date", "March 4, 2026", "2026-03-04"),
        ("datetime", "2026/03/04 12:05 AM -05:00", "2026-03-04T00:05:00-05:00"),
        ("text", "03/04/2026", "03/04/2026"),
        ("text", "12E4", "12E4"),
    ],
)
def test_a_spelling_with_one_meaning_is_read(kind, cell, text):
    assert ColumnReader(kind, "value").read(Cell(cell)) == text


@given(st.decimals(-(10**9), 10**9, places=3), st.integers(0, 3), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_number_is_read_exactly_or_refused_however_it_is_grouped(number, places, marks):
    number = round(number, places)
    written = f"{number:,f}".translate(str.maketrans(",.", marks))
    try:
        text = ColumnReader("decimal", "value").read(Cell(written))
    except Exception as refusal:
        assert refusal.code == "worklist.ambiguous"
        mark = "point" if marks[1] == "." else "comma"
        text = ColumnReader("decimal", "value", decimal_mark=mark).read(Cell(written))
    assert Decimal(text) == number


def xlsx_row(*cells):
    return workbook(One=[list(TYPES), cells])


@pytest.mark.parametrize(
    ("content", "reading", "code", "says"),
    [
        (CLEAN.encode("utf-16"), {}, "worklist.encoding", "--encoding utf-16"),
        (CLEAN, {"encoding": "klingon"}, "usage", "no text encoding"),
        (CLEAN.replace("1200.50", "1,200.50"), {}, "worklist.malformed", "row 3, column 5"),
        (CLEAN.replace("Lee", '"Lee'), {}, "worklist.malformed", "row 3"),
        (CLEAN.replace("Lee", ""), {}, "param.missing", "row 3, column full_name"),
        (CLEAN + "Total,,1325.60,\n", {}, "param.missing", "row 4"),
        (CLEAN.replace("125.10", "12%"), {}, "param.mistyped", "row 2, column amount"),
        (CLEAN.replace("125.10", "$1").replace("1200.50", "€1"), {}, "worklist.ambiguous", "currencies"),
        (CLEAN.replace("2026-12-25", "25/12/26"), {}, "worklist.ambiguous", "four digits"),
        (CLEAN.replace("2026-12-25", "12/25/2026"), {"date_order": "dmy"}, "param.mistyped", "row 3"),
        (CLEAN.replace("amount", "fee"), {}, "worklist.column_missing", "--column amount=HEADING"),
        (CLEAN.replace("seen_on", "seen_on,M.R.N."), {}, "worklist.ambiguous", "2 columns named mrn"),
        (CLEAN + CLEAN.splitlines()[1], {}, "worklist.duplicate", "same as row 2"),
        (CLEAN.replace("00124", "00123"), {"key_column": "MRN"}, "worklist.duplicate", "Row 2 has the same key"),
        (CLEAN, {"key_column": "id"}, "worklist.column_missing", "no columns named id"),
        (CLEAN.splitlines()[0], {}, "worklist.empty", "no rows"),
        ("", {}, "worklist.column_missing", "no header"),
        (xlsx_row(1234567890123456, "Lee", 1, "2026-12-25"), {}, "worklist.damaged", "row 2, column mrn"),
        (xlsx_row(date(2026, 3, 4), "Lee", 1, "2026-12-25"), {}, "worklist.damaged", "into a date"),
        (xlsx_row("1", "Lee", "=1+1", "2026-12-25"), {}, "worklist.damaged", "never calculated"),
        (xlsx_row("1", "Lee", (0.12, "0%"), "2026-12-25"), {}, "worklist.damaged", "percentage"),
        (workbook(A=[list(TYPES)], B=[list(TYPES)]), {}, "worklist.ambiguous", "--sheet"),
        (xlsx_row()[:400], {}, "worklist.format", "damaged"),
        (b"\xd0\xcf\x11\xe0\xa1", {}, "worklist.format", "old"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_safely_is_refused_by_its_cause(read, content, reading, code, says):
    with refused(code) as raised:
        read(content, **reading)
    assert says in str(raised.value)


def test_options_choose_the_sheet_the_columns_and_the_encoding(read):
    book = workbook(A=[["Chart #"], ["1"]], B=[["Chart #", "Id"], ["2", 7]])
    types = {"mrn": "text", "site": "text", "note": "text"}
    table = read(book, types, {"site": "north"}, ["note"], sheet="b", columns={"mrn": "chart"}, key_column="id")
    assert [(row.key, row.texts) for row in table.rows] == [("7", {"mrn": "2", "site": "north"})]
    assert [row.texts for row in read(CLEAN.encode("utf-16"), encoding="utf-16").rows] == ROWS


def test_a_file_past_a_limit_is_refused(read, monkeypatch):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 2000)
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1999)
    monkeypatch.setattr(columns, "MAX_ROWS", 1)
    for content in (packed.getvalue(), CLEAN, b" " * (sheets.MAX_FILE_BYTES + 1)):
        with refused("file.too_large"):
            read(content)


FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "'=1", "a;=1+1", "a\t=1", "a\n=1", "-12.50"]


@pytest.mark.parametrize("name", ["results.csv", "results.xlsx"])
def test_results_hold_no_formula_and_can_be_run_as_the_worklist(read, tmp_path, name):
    types, content = {"mrn": "text", "code": "text"}, io.StringIO()
    lines = [[f"0{number}", text, text] for number, text in enumerate(FORMULAS)]
    csv.writer(content).writerows([["mrn", "code", "=extra"], *lines])
    table, path = read(content.getvalue(), types), tmp_path / name
    write_results(path, table, [RowResult(row=row.number, cause="=1") for row in table.rows])

    if name.endswith("xlsx"):
        assert {cell.data_type for row in openpyxl.load_workbook(path).active for cell in row if cell.value} == {"s"}
    for separator in ",;\t" if name.endswith("csv") else "":
        cells = [cell for row in csv.reader(io.StringIO(path.read_text()), delimiter=separator) for cell in row]
        assert {cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))} <= {"-12.50"}
    assert [row.key for row in read(path.read_bytes(), types).rows] == [row.key for row in table.rows]


@given(st.text("'=-+@;\t\n a", max_size=8).map(str.strip))
def test_reading_undoes_the_guard_against_formulas(text):
    assert tidy(defused(text)) == text
