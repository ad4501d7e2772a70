"""File drops and mail folders."""

import asyncio
import hashlib
import mailbox
import os
import sys
from email.message import EmailMessage

import pytest

from handfast.contracts.refusal import Refusal
from handfast.contracts.values.records import MAX_READ_BYTES
from handfast.services.verifier import folders
from tests.support.checks import capability, ids, judged, read, refused

CLEAN = "id,name,amount\n00123,Zoë,125.10\n"
ROW = {"id": "00123", "name": "Zoë", "amount": "125.10", "_file": "out.csv"}


def drop(more="format: csv", path="out.csv"):
    return f'{{kind: file, key: id, path: "{path}", quiet: 0.001, {more}}}'


@pytest.mark.parametrize(
    ("more", "data"),
    [
        ("", CLEAN.encode()),
        ("", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("", '\n id ,name,amount,\n,,,\n"00123",Zoë,125.10,'.encode()),
        ("", CLEAN.replace(",", ", ").encode()),
        ('delimiter: ";", encoding: windows-1252', CLEAN.replace(",", ";").encode("cp1252")),
        ('delimiter: "\\t", encoding: utf-16', CLEAN.replace(",", "\t").encode("utf-16")),
    ],
    ids=range(6),
)
async def test_a_csv_file_as_it_is_really_saved(tmp_path, more, data):
    (tmp_path / "out.csv").write_bytes(data)
    assert await read(drop(f"format: csv, {more}"), folder=tmp_path) == [ROW]


@pytest.mark.parametrize(
    ("data", "code", "saying"),
    [
        (b"", "read.malformed", "no header"),
        (b"id,id\n", "read.malformed", "two columns"),
        (b"id;name\n", "read.no_key", "`delimiter`"),
        (b"Monthly report\nid,name\n", "read.no_key", "first row"),
        (b"id,name\n1,Ann\n2", "read.malformed", "line 3"),
        (b"id,amount\n1,5\n,5\n", "read.no_key", "no single value for its key"),
        (b'id,name\n1,"Ann', "read.malformed", "unclosed quote"),
        (CLEAN.encode("cp1252"), "read.malformed", "`encoding`"),
    ],
    ids=range(8),
)
async def test_an_ambiguous_csv_file_names_its_cause(tmp_path, data, code, saying):
    (tmp_path / "out.csv").write_bytes(data)
    with refused(code, saying):
        await read(drop(), folder=tmp_path)


async def test_json_files_hold_a_record_or_a_list(tmp_path):
    (tmp_path / "a.json").write_text('{"id": 9007199254740993}')
    (tmp_path / "b.json").write_text('[{"id": 2}, {"id": 3}]')
    assert ids(await read(drop("format: json", "*.json"), folder=tmp_path)) == ["9007199254740993", "2", "3"]
    (tmp_path / "b.json").write_text('[{"id": 2}, {"id"')
    with refused("read.malformed"):
        await read(drop("format: json", "*.json"), folder=tmp_path)


async def test_a_file_is_known_by_its_digest_and_a_value_is_no_pattern(tmp_path):
    (tmp_path / "letters").mkdir()
    for name in ("R-1.pdf", "R-*.pdf"):
        (tmp_path / "letters" / name).write_text(name)
    spec = '{kind: file, format: digest, path: "letters/{number}.pdf", quiet: 0.001}'
    assert await read(spec, {"number": "R-*"}, folder=tmp_path) == [
        {"_file": "letters/R-*.pdf", "sha256": hashlib.sha256(b"R-*.pdf").hexdigest(), "size": "7"}
    ]
    assert await read(spec, {"number": "R-2"}, folder=tmp_path) == []
    with refused("template.unsafe_value"):
        await read(spec, {"number": "../letters/R-1"}, folder=tmp_path)


async def test_a_missing_folder_or_standing_report_is_not_an_empty_one(tmp_path):
    for spec in (drop(path="*.csv"), "{kind: mail}"):
        with refused("read.failed"):
            await read(spec, folder=tmp_path / "unmounted")
    with refused("read.failed", "no file out.csv"):
        await read(drop(), folder=tmp_path)


async def test_a_special_or_huge_file_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with refused("read.malformed", "special file"):
        await read(drop(path="*.csv"), folder=tmp_path)
    with (tmp_path / "out.csv").open("wb") as file:
        file.truncate(MAX_READ_BYTES + 1)
    with refused("read.too_large"):
        await read(drop(), folder=tmp_path)


async def test_a_file_that_grows_during_its_quiet_time_is_read_when_it_has_stopped(tmp_path, monkeypatch):
    path, pieces, sleep = tmp_path / "out.csv", ["1,Ann\n", "2,Bo\n"], asyncio.sleep
    path.write_text("id,name\n")

    async def writer_goes_on(seconds):
        if pieces:
            path.write_text(path.read_text() + pieces.pop(0))
        await sleep(seconds)

    monkeypatch.setattr(folders.asyncio, "sleep", writer_goes_on)
    assert ids(await read(drop(), folder=tmp_path)) == ["1", "2"]


async def waits_for(finish, spec, folder):
    reading = asyncio.create_task(read(spec, folder=folder))
    done, _ = await asyncio.wait([reading], timeout=0.3)
    assert not done
    finish()
    return await reading


async def test_a_draft_beside_the_file_is_waited_for(tmp_path):
    (draft := tmp_path / "out.csv.part").write_text(CLEAN)
    with pytest.raises(Refusal, match=r"read\.(still_writing|timeout)"):
        await read(drop(path="*.csv"), folder=tmp_path, timeout=0.2)
    assert await waits_for(lambda: draft.rename(tmp_path / "out.csv"), drop(path="*.csv"), tmp_path) == [ROW]


@pytest.mark.skipif(sys.platform != "linux", reason="leases are Linux's")
async def test_a_writer_that_stalls_with_the_file_open_is_waited_for(tmp_path):
    with (tmp_path / "out.csv").open("w") as file:
        print("id,name\n1,Ann", file=file, flush=True)
        file.write("2,Bo\n")
        assert ids(await waits_for(file.close, drop(), tmp_path)) == ["1", "2"]


def letter(to="Zoë <zoe@example.org>"):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "clinic@example.org", to, "Überweisung R-1"
    message["Message-ID"] = "<r-1@example.org>"
    message.set_content("Your referral is booked.\nGrüße")
    message.add_attachment(b"%PDF", "application", "pdf", filename="letter.pdf")
    return message


MAIL = '{kind: mail, to: "{to}", quiet: 0.001}'
NOTICE = capability(
    f"""
    params: {{to: text}}
    reads: {{sent: {MAIL}}}
    effects:
      notice:
        read: sent
        change: created
        match: {{to: "{{to}}", subject: Überweisung R-1}}
        expect:
          text: "Your referral is booked.\\nGrüße"
          attachments[name=letter.pdf].sha256: {hashlib.sha256(b"%PDF").hexdigest()}
    """
)
ZOE = {"to": "zoe@example.org"}


async def test_one_mail_is_confirmed_and_the_same_mail_twice_is_not(tmp_path):
    box = mailbox.Maildir(tmp_path / "box")
    box.add(letter())
    box.add(letter("other@example.org"))
    (tmp_path / "box/tmp/arriving").write_bytes(bytes(letter())[:50])
    once = await read(MAIL, ZOE, folder=tmp_path / "box")
    assert judged(NOTICE, ZOE, {}, {"sent": once}).verdict == "confirmed"
    for path in (tmp_path / "box/new").iterdir():
        path.rename(tmp_path / f"box/cur/{path.name}:2,S")
    assert await read(MAIL, ZOE, folder=tmp_path / "box") == once
    box.add(letter())
    twice = await read(MAIL, ZOE, folder=tmp_path / "box")
    assert judged(NOTICE, ZOE, {}, {"sent": twice}).reason.code == "check.duplicate"


async def test_an_eml_file_counts_only_when_whole(tmp_path):
    whole = bytes(letter()).replace(b"\n", b"\r\n")
    (tmp_path / "1.eml").write_bytes(whole)
    assert judged(NOTICE, ZOE, {}, {"sent": await read(MAIL, ZOE, folder=tmp_path)}).verdict == "confirmed"
    for part in (whole[:-60], b""):
        (tmp_path / "1.eml").write_bytes(part)
        with refused("read.truncated"):
            await read(MAIL, ZOE, folder=tmp_path)
