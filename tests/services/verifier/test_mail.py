"""Mail as real folders hold it: broken, in old charsets, and with other mail inside."""

import base64
import hashlib

import pytest

from tests.support.checks import ids, read, refused

MAIL = "{kind: mail, to: zoe@example.org, quiet: 0.001}"
HERS = b"From: clinic@example.org\nTo: Zoe <Zoe@example.org>\n"
CUT_SHORT = b'Content-Type: multipart/mixed; boundary="b"\n\n--b\n\nAbout zoe@example.org, who'


@pytest.fixture
def folder(tmp_path):
    async def records(*messages, spec=MAIL):
        for number, message in enumerate(messages):
            (tmp_path / f"{number}.eml").write_bytes(message)
        return await read(spec, folder=tmp_path)

    return records


@pytest.mark.parametrize(
    "broken",
    [
        b"To: bo@example.org\n" + CUT_SHORT,
        b"To: bo@example.org\r\n" + CUT_SHORT.replace(b"\n", b"\r\n"),
        b"To: undisclosed-recipients:;\n" + CUT_SHORT,
        b"To: bo@example.org\nContent-Type: multipart/mixed; boundary=b\n\nno parts",
        b"To: bo@example.org\nNo blank line before this text\n",
        b"To: bo@example.org\nSubj",
        b"To: bo@example.org\nContent-Type: text/plain; charset=klingon\n\n\xff",
        b'To: bo@example.org\nFrom: "\nMessage-ID: <[\n\nhi',
        b'To: bo@example.org\nCc: "\n\nhi',
        b"To: bo@example.org, <@>, a@\n\nhi",
        b"To: bo@example.org; chloe.zoe@example.org\n\nhi",
    ],
)
async def test_a_broken_message_for_someone_else_is_passed_over(folder, broken):
    assert ids(await folder(HERS + b"\nhi", broken)) == ["0.eml"]


@pytest.mark.parametrize(
    ("broken", "code"),
    [
        (HERS + CUT_SHORT, "read.truncated"),
        (b"To: bo@example.org\nBcc: al@example.org,\n zoe@example.org\n" + CUT_SHORT, "read.truncated"),
        (b"To: bo@example.org\nnot a header\nCc: zoe@example.org\n\nhi", "read.truncated"),
        (b"From: clinic@example.org\nSubj", "read.truncated"),
        (b"From: clinic@example.org\nTo: zo", "read.malformed"),
        (b"To: bo@example.org; zoe@example.org\n\nhi", "read.malformed"),
    ],
)
async def test_a_broken_message_that_may_be_hers_stops_the_read(folder, broken, code):
    with refused(code):
        await folder(HERS + b"\nhi", broken)


async def test_a_read_of_all_mail_passes_over_nothing(folder):
    with refused("read.truncated"):
        await folder(b"To: bo@example.org\n" + CUT_SHORT, spec="{kind: mail, quiet: 0.001}")


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("windows-874", "cp874", "นัดหมาย…"),
        ("X-Windows-874", "cp874", "นัดหมาย"),
        ("Windows-31J", "cp932", "予約①"),
        ("x-sjis", "shift_jis", "予約"),
        ("x-gbk", "gbk", "预约"),
        ("windows-949", "cp949", "예약"),
        ("iso-8859-8-i", "iso8859_8", "תור"),
        ("x-mac-roman", "mac_roman", "Grüße"),
        ("cp-850", "cp850", "Grüße"),
    ],
)
async def test_a_charset_is_known_by_the_name_that_mail_gives_it(folder, label, codec, text):
    word = f"=?{label}?B?{base64.b64encode(text.encode(codec)).decode()}?="
    head = f"Subject: {word}\nContent-Type: text/plain; charset={label}\nContent-Transfer-Encoding: 8bit\n\n"
    (record,) = await folder(HERS + head.encode() + text.encode(codec))
    assert (record["subject"], record["text"]) == (text, text)


async def test_text_in_an_unknown_charset_is_not_guessed(folder):
    (record,) = await folder(HERS + b"Content-Type: text/plain; charset=unknown-8bit\n\nGr\xfc\xdfe")
    assert record["text"] == "Gr\ufffd\ufffde"


async def test_headers_may_be_raw_utf8_after_a_byte_order_mark(folder):
    (record,) = await folder("\ufeffFrom: zoë@example.org\nTo: zoe@example.org\nSubject: Grüße\n\nhi".encode())
    assert (record["from"], record["subject"]) == (["zoë@example.org"], "Grüße")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("encoding", ["8bit", "base64"])
@pytest.mark.parametrize("end", [b"\n--in--\n", b"\n"], ids=["whole", "cut short, as in a bounce"])
async def test_an_attached_message_has_the_size_and_digest_of_its_file(folder, newline, encoding, end):
    inner = b"To:   bo@example.org\nSubject: " + b"long " * 30 + b"\nContent-Type: multipart/mixed; boundary=in\n\n"
    inner += b"--in\n\nGr\xc3\xbc\xc3\x9fe\n--in\nContent-Disposition: attachment; filename=a.pdf\n\n%PDF" + end
    inner = inner.replace(b"\n", newline)
    head = "Content-Type: multipart/mixed; boundary=out\n\n--out\n\nSee below.\n--out\nContent-Type: message/rfc822\n"
    head += f"Content-Disposition: attachment; filename=old.eml\nContent-Transfer-Encoding: {encoding}\n\n"
    content = base64.encodebytes(inner) if encoding == "base64" else inner
    (record,) = await folder((HERS + head.encode()).replace(b"\n", newline) + content + newline + b"--out--")
    attached, inside = record["attachments"]
    assert attached == {"name": "old.eml", "size": str(len(inner)), "sha256": hashlib.sha256(inner).hexdigest()}
    assert (record["text"], inside["name"]) == ("See below.", "a.pdf")
