# ruff: noqa: RUF001
import pytest

from handfast.contracts.encoding import as_text

SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "typed",
    [
        "عبد الله",
        "علی\u200cرضا محمدی\u200cنژاد",
        "क्\u200dषमा शर्\u200cमा",
        "ശ്രീധരന്\u200d",
        "王\u3000小明",
        "葛\U000e0100城",
        "👩🏽\u200d⚕\ufe0f 👨\u200d👩\u200d👧 🏳\ufe0f\u200d🌈 1\ufe0f\u20e3 \U0001fae9",
        SCOTLAND,
    ],
)
def test_a_name_reads_as_it_was_typed(typed):
    assert as_text(typed) == typed


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("12\u200d3", r"12\u200d3"),
        ("١٢\u200c٣", r"١٢\u200c٣"),
        ("Ki\u200cm", r"Ki\u200cm"),
        ("علی\u200c\u200cرضا", r"علی\u200c\u200cرضا"),
        ("a\u202eb\u2066c\u200b", r"a\u202eb\u2066c\u200b"),
        ("R\ufe0f-1\u3164\u034f", r"R\ufe0f-1\u3164\u034f"),
        ("👩\u200dx", "👩\\u200dx"),
        ("\U0001f3f4\U000e0068\U000e0069\U000e007f", "\U0001f3f4\\U000e0068\\U000e0069\\U000e007f"),
        ("a\x1b[2J\n", r"a\x1b[2J\n"),
    ],
)
def test_what_could_disguise_a_value_is_spelled_out(typed, shown):
    assert as_text(typed) == shown
