"""Each expected text is what LibreOffice 7.4 showed for that value and format, but for padding."""

from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.operations.worklist.formats import is_date, show_date, show_number, show_text

PHONE = r"[<=9999999]###\-####;\(###\)\ ###\-####"
LEDGER = r'_(* #,##0.00_);_(* \(#,##0.00\);_(* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "code", "text", "number"),
    [
        ("21.48925", "0.00", "21.49", "21.49"),
        ("1.005", "0.00", "1.01", "1.01"),
        ("2.675", "0.00", "2.68", "2.68"),
        ("-21.495", "0.00", "-21.50", "-21.50"),
        ("-0.004", "0.00", "0.00", "0.00"),
        ("999.999", "#,##0.00", "1,000.00", "1000.00"),
        ("0.5", "0", "1", "1"),
        ("0.5", "#.00", ".50", "0.50"),
        ("1742", ".00", "1742.00", "1742.00"),
        ("1742", "#.##", "1742", "1742"),
        ("0.5", "0.0#", "0.5", "0.5"),
        ("1", "00,000.00", "00,001.00", "1.00"),
        ("1742", "00000", "01742", "1742"),
        ("21391234", r"00000\-0000", "02139-1234", "21391234"),
        ("21391234", r"000\-00\-0000", "021-39-1234", "21391234"),
        ("5551234567", PHONE, "(555) 123-4567", "5551234567"),
        ("1742", '"MRN-"000000', "MRN-001742", "1742"),
        ("1234567.891", "#,##0,", "1,235", "1235"),
        ("1234567.891", '0.0,,"M"', "1.2M", "1.2"),
        ("0.125", "0.00%", "12.50%", "12.50"),
        ("-21.495", LEDGER, "(21.50)", "-21.50"),
        ("0", LEDGER, "-", "0"),
        ("-1", "0.00;[Red]0.00", "1.00", "1.00"),
        ("-1", '0.00" CR";0.00" DR"', "1.00 DR", "1.00"),
        ("-1", "[$£-809]#,##0.00", "-£1.00", "-1.00"),
        ("1742", r"#,##0.00\ [$€-407]", "1,742.00 €", "1742.00"),
        ("1742", '#,##0.00 "Rs."', "1,742.00 Rs.", "1742.00"),
        ("1742", '0"00"', "174200", None),
        ("1742", r"00\.00", "17.42", None),
        ("1742", '[>=1000]#,##0,"K";0', "2K", "2"),
        ("21.48925", "[>100]0;0.00", "21.49", "21.49"),
        ("1", '"Yes";;"No"', "Yes", None),
        ("1742", ";;;", "", None),
        ("21.48925", '"No. "General', "No. 21.48925", "21.48925"),
    ],
)
def test_a_number_is_shown_as_a_spreadsheet_shows_it(value, code, text, number):
    shown = show_number(Decimal(value), code)
    assert (shown.text, None if shown.number is None else str(shown.number)) == (text, number)
    assert not is_date(code)


@pytest.mark.parametrize("code", ["0.00E+00", "# ?/?", "[DBNum1]General", "[$-2000401]0", PHONE])
def test_what_is_not_known_is_not_guessed(code):
    assert show_number(Decimal("-1.5"), code) is None


@pytest.mark.parametrize(
    ("serial", "code", "text"),
    [
        (46085, "d-mmm", "4-Mar"),
        (46085, "mmm-yy", "Mar-26"),
        (46085, "dd/mm/yyyy", "04/03/2026"),
        (46085, "dddd, mmmm d, yyyy", "Wednesday, March 4, 2026"),
        (46085, r"[$-409]mmmm\ d\,\ yyyy;@", "March 4, 2026"),
        (46085, "[$-407]dd.mm.yyyy", "04.03.2026"),
        (46085.75, "m/d/yyyy h:mm", "3/4/2026 18:00"),
        (46085.75, "h:mm AM/PM", "6:00 PM"),
        (46085.75, r"YYYY\-MM\-DD\ HH:MM:SS", "2026-03-04 18:00:00"),
        (46085.75, "mm:ss.0", "00:00.0"),
        (1.25, "[h]:mm:ss", "30:00:00"),
        (1.25, "[mm]:ss", "1800:00"),
    ],
)
def test_a_date_is_shown_as_a_spreadsheet_shows_it(serial, code, text):
    assert is_date(code)
    assert show_date(datetime.fromisoformat("1899-12-30") + timedelta(serial), serial, code) == text


@pytest.mark.parametrize(("code", "text"), [('"ID-"@', "ID-abc"), (";;;", ""), ("0.00", "abc"), ("yyyy;@", "abc")])
def test_text_is_shown_as_a_spreadsheet_shows_it(code, text):
    assert show_text("abc", code) == text


@given(st.lists(st.sampled_from([*'0#?.,%;@"\\_*-()/ dhsmyE[]', "General", "[<5]", "[h]"])), st.integers(-999, 999))
def test_whatever_the_format_the_number_has_the_digits_of_the_text(pieces, tenths):
    code = "".join(pieces)
    show_date(datetime.fromisoformat("2026-03-04"), 46085, code)
    if (shown := show_number(Decimal(tenths) / 10, code)) and shown.number:
        digits = ("".join(filter(str.isdigit, text)).strip("0") for text in (shown.text, f"{shown.number:f}"))
        assert len(set(digits)) == 1
