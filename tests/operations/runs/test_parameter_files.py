import pytest

from handfast.contracts.values.params import Param, as_texts, first_blank, load_params
from tests.support.people import refused

pytestmark = pytest.mark.no_settling


def load(text):
    return load_params(text.encode(), "file", is_yaml=not text.startswith("{"))


@pytest.mark.parametrize("null", ["null", "Null", "NULL", "~", "", "# later"])
def test_a_yaml_null_is_absent_as_in_json(null):
    given = load(f"note: {null}\nlines:\n- code: 007\n  note: {null}\n")
    assert as_texts(given) == as_texts(load('{"note": null, "lines": [{"code": "007", "note": null}]}'))
    assert as_texts(given).keys() == {"lines"}


@pytest.mark.parametrize(("written", "text"), [('"null"', "null"), ("'~'", "~"), ("a\xa0b", "a\xa0b")])
def test_other_words_and_quoted_ones_stay_text(written, text):
    assert load(f"note: {written}") == {"note": text}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("mrn:\xa000123", "line 1: there is a no-break space (U+00A0)"),
        ("mrn:\xa000123\nreason: knee", "line 1: there is a no-break space"),
        ("mrn: 1\nreason:\xa0knee\namount: 1", "line 2: there is a no-break space"),
        ('mrn: 1\n"reason":\xa0knee', "line 2: there is a no-break space"),
        ("mrn\xa0: 1", "line 1: there is a no-break space"),
        ('mrn: \xa0"1"', "line 1: there is a no-break space"),
        ("mrn: 1\u200b", "line 1: there is a zero width space"),
        ("a:\n\xa0\xa0b: 1", "line 2: there is a no-break space"),
        ("a:\n  b:\u202f1", "line 2: there is a narrow no-break space"),
        ("a:\n  -\xa01", "line 2: there is a no-break space"),
        ("a:\n- b:\xa01\n  c: 2", "line 2: there is a no-break space"),
        ('{"mrn":\xa0"1"}', "column 8: there is a no-break space"),
        ("{\u201cmrn\u201d: 1}", "left double quotation mark"),
        ('{"mrn": 1,\n}', "comma"),
        ('{"mrn": 1 // New\n}', "no comments"),
        ('{"amount": NaN}', "at amount: NaN is not a number"),
        ('{"lines": [{"amount": -Infinity}]}', "at lines.0.amount: -Infinity is not a number"),
    ],
)
def test_what_cannot_be_seen_or_is_not_json_is_named(text, says):
    with refused("file.malformed") as raised:
        load(text)
    assert says in raised.value.cause


def test_a_nul_is_named():
    with refused("file.encoding") as raised:
        load("mrn: 1\0")
    assert "NUL" in raised.value.cause


def test_a_blank_is_found_at_any_depth_unless_it_is_optional():
    fields = {"note": Param(type="text", optional=True), "code": Param(type="text")}
    lines = Param(type="list", item=Param(type="object", fields=fields))
    assert first_blank("lines", lines, '[{"code": "a", "note": ""}, {"code": " "}]') == "lines[1].code"


def test_a_required_text_left_blank_is_refused_and_an_optional_null_is_not_saved(clinic):
    start = "mrn: 00123\nreferral_no: R-1\namount: 1.00\n"
    for blank in ("", '" "'):
        clinic.write("params.yaml", f"{start}reason: {blank}\n")
        assert "param.missing" in clinic.cli("run", "referral", "--params-file=params.yaml", expect=2).stderr
    assert "reason is blank" in clinic.cli(*clinic.arguments(reason=""), expect=2).stderr
    assert clinic.emr.saves_received == []

    clinic.edit("intake", "reason: text}", "reason: optional text}")
    clinic.write("params.yaml", f"{start}reason: null\n")
    clinic.cli("run", "referral", "--params-file=params.yaml", expect=None)
    assert [save.get("reason") for save in clinic.emr.saves_received] == [None]
