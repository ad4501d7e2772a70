import stat
import warnings
from io import BytesIO
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handfast.contracts.code.manifest import dig
from handfast.contracts.refusal import Refusal
from handfast.services.sandbox.archive import MAX_ARCHIVE_BYTES, MAX_MEMBERS, MAX_UNPACKED_BYTES, unpack
from tests.support.sealed import run, sealed

ARCHIVE, MANIFEST = sealed()


def admitted(archive):
    return archive, MANIFEST.model_copy(update={"source_archive_digest": dig(archive)})


def adding(*members, compression=ZIP_DEFLATED):
    buffer = BytesIO(ARCHIVE)
    with ZipFile(buffer, "a", compression) as archive, warnings.catch_warnings(action="ignore"):
        for name, data in members:
            archive.writestr(name, data)
    return admitted(buffer.getvalue())


def link():
    member = ZipInfo("link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def changed(**fields):
    return ARCHIVE, MANIFEST.model_copy(update=fields)


BAD = {
    "changed archive": ("admission.digest_mismatch", lambda _: (ARCHIVE + b"\0", MANIFEST)),
    "changed lockfile": ("admission.digest_mismatch", lambda _: changed(lockfile_digest=dig(b"other"))),
    "no lockfile": ("bundle.incomplete", lambda _: changed(lockfile_path="absent")),
    "an option for an entrypoint": ("bundle.incomplete", lambda _: changed(entrypoint=("-c", "pass"))),
    "parent": ("bundle.irregular", lambda _: adding(("../../escaped", ""))),
    "absolute": ("bundle.irregular", lambda folder: adding((f"{folder}/escaped", ""))),
    "backslash": ("bundle.irregular", lambda _: adding(("..\\escaped", ""))),
    "link": ("bundle.irregular", lambda _: adding((link(), "../.."), ("link/escaped", ""))),
    "twice": ("bundle.irregular", lambda _: adding(("main.py", ""))),
    "under a file": ("bundle.irregular", lambda _: adding(("main.py/a/b", ""))),
    "long name": ("bundle.irregular", lambda _: adding(("n" * 300, ""))),
    "deep": ("bundle.irregular", lambda _: adding(("d/" * 100 + "f", ""))),
    "bzip2": ("bundle.malformed", lambda _: adding(("data", "x"), compression=ZIP_BZIP2)),
    "no zip": ("bundle.malformed", lambda _: admitted(b"text")),
    "expands": ("bundle.too_large", lambda _: adding(("zeros", bytes(MAX_UNPACKED_BYTES)))),
    "many": ("bundle.too_large", lambda _: adding(*((str(n), "") for n in range(MAX_MEMBERS)))),
    "large": ("bundle.too_large", lambda _: admitted(bytes(MAX_ARCHIVE_BYTES + 1))),
}


@pytest.mark.parametrize("kind", BAD)
async def test_a_bad_archive_is_refused_and_leaves_nothing(temporary, kind):
    code, make = BAD[kind]
    with pytest.raises(Refusal) as refused:
        await run(make(temporary))
    assert refused.value.code == code
    assert not list(temporary.iterdir())


def test_a_member_cannot_expand_past_the_size_that_it_declares(tmp_path):
    size = 1 << 20
    archive, _ = adding(("zeros", bytes(size)))
    with pytest.raises(Refusal, match="bundle\\.malformed"):
        unpack(*admitted(archive.replace(size.to_bytes(4, "little"), (9).to_bytes(4, "little"))), tmp_path)
    assert (tmp_path / "zeros").stat().st_size <= 9


DEFLATED, _ = adding(("folder/", ""), ("folder/data", "text " * 20))


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, len(DEFLATED) - 1), st.integers(0, 255), min_size=1, max_size=4))
def test_a_damaged_archive_is_refused_or_yields_the_same_code(tmp_path_factory, damage):
    archive = bytes(damage.get(at, byte) for at, byte in enumerate(DEFLATED))
    folder = tmp_path_factory.mktemp("source")
    try:
        unpack(*admitted(archive), folder)
    except Refusal:
        return
    assert (folder / "main.py").read_bytes() == ZipFile(BytesIO(ARCHIVE)).read("main.py")
