import pytest

from handfast.contracts.documents import MAX_DEPTH, load_json, load_yaml
from handfast.contracts.refusal import Refusal

EXPANDING = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


def test_yaml_scalars_keep_their_text():
    written = ["00123", "NO", "125.10", "1e3", "2026-03-04", "12:30", "null", "0x1F"]
    assert load_yaml(f"[{', '.join(written)}]".encode(), "file")[0] == written


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_an_editor_saved_it(encoding):
    data = '{\r\n  "name": "Zoë"\r\n}\r\n'.encode(encoding)
    assert load_yaml(data, "file")[0] == load_json(data, "file") == {"name": "Zoë"}


@pytest.mark.parametrize(
    ("load", "data", "code", "words"),
    [
        (load_yaml, b"a: 1\na: 2", "file.malformed", "line 2"),
        (load_yaml, b"a:\n\tb: 1", "file.malformed", "line 2"),
        (load_yaml, b"a: {{x}}", "file.malformed", "quotes"),
        (load_yaml, "a: Zoë".encode("cp1252"), "file.encoding", "UTF-8"),
        (load_yaml, b'a: "\\ud800"', "file.encoding", "UTF-8"),
        (load_yaml, b"[" * 100_000, "file.too_deep", str(MAX_DEPTH)),
        (load_yaml, b"[" * (MAX_DEPTH + 1) + b"@ is never read", "file.too_deep", str(MAX_DEPTH)),
        (load_yaml, b"&a [*a]", "file.too_deep", str(MAX_DEPTH)),
        (load_yaml, EXPANDING.encode(), "file.too_large", "values"),
        (load_yaml, b"#" * (256 * 1024 + 1), "file.too_large", "256 KiB"),
        (load_json, b'{"a": 1, "a": 2}', "file.malformed", "twice"),
        (load_json, b'{"a": 1,\n}', "file.malformed", "line "),
        (load_json, '{"a": "Zoë"}'.encode("cp1252"), "file.encoding", "UTF-8"),
        (load_json, b"[" * 100_000, "file.too_deep", str(MAX_DEPTH)),
        (load_json, b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), "file.too_deep", str(MAX_DEPTH)),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_cause(load, data, code, words):
    with pytest.raises(Refusal) as refused:
        load(data, "the-file")
    assert refused.value.code == code
    assert "the-file" in refused.value.cause and words in str(refused.value)
