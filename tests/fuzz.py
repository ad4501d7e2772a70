"""Fuzz one of our own parsers: `python -m tests.fuzz TARGET -max_total_time=180`, after `pip install atheris`.

A parser may refuse its input. Any other exception, or a broken assertion here, is a finding.
"""

import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

import atheris

with atheris.instrument_imports(include=["handfast", "zipfile"]):
    from handfast.contracts.code.manifest import dig
    from handfast.contracts.documents import load_yaml
    from handfast.contracts.refusal import Refusal
    from handfast.contracts.templates import text as templates
    from handfast.contracts.values.typed import Value
    from handfast.events.audit import export
    from handfast.events.audit.folded_log import FoldedLog
    from handfast.events.audit.replay import Auditor
    from handfast.events.log.signing import Entry
    from handfast.operations.worklist.reading import Reading
    from handfast.operations.worklist.rows import read_table
    from handfast.services.sandbox.archive import unpack

from tests.operations.worklist.test_files import AS_SAVED, plan
from tests.support.exports import export_of
from tests.support.history import History
from tests.support.sealed import sealed


def fuzz_templates(_):
    def attempt(data):
        source, _, text = data.partition(b"\0")
        tree, value = load_yaml(source, "It")[0], Value("text", text.decode(errors="replace"))
        try:
            list(templates.references(tree))
        except ValueError:
            return
        bindings = templates.Bindings({"a": value, "b": None, "lines": [{"a": value}]}, {"found": {"id": "1"}})
        assert unquote(bindings.url_path("/x/{a}").split("/")[-1]) == value.text
        bindings.json(tree)
        if isinstance(tree, str):
            assert len(bindings.arguments([tree])) == 1
            bindings.url_path(tree)

    return attempt, [b'"/x/{a}/{{{found.id}}}"\0y', b'{n: 1, l: {for_each: lines, item: ["{item.a.text}", "{b}"]}}\0-z']


def fuzz_exports(_):
    log = History()
    log.request()
    log.save("intake")
    lines = export_of(log)

    def attempt(data):
        with closing(FoldedLog(log.trust)) as archive:
            auditor = Auditor(archive)
            auditor.read([lines[0], data])
            assert not auditor.finish().holds
        if isinstance(entry := export.parse_line(data), Entry):
            assert export.parse_line(export.entry_line(entry, closing=entry.seq == 0)) == entry

    return attempt, [*lines, export.entry_line(Entry(1, "hf._.alert._._=x", "", "", b"\xff"))]


def fuzz_worklists(folder):
    kinds = {"mrn": "text", "full_name": "text", "amount": "decimal", "seen_on": "date", "at": "datetime"}
    kinds |= {"count": "integer", "urgent": "boolean"}
    parent, path = plan(kinds, optional=kinds.keys() - {"mrn"}), folder / "list"
    readings = [
        Reading(),
        Reading(date_order="dmy", decimal_mark="comma", timezone="America/Chicago", key_column="mrn"),
    ]

    def attempt(data):
        path.write_bytes(data)
        read_table(path, parent, {}, readings[len(data) % 2])

    saved = [content if isinstance(content, bytes) else content.encode() for content in AS_SAVED.values()]
    return attempt, [*saved, b"mrn,at,count,urgent\n1,2026-03-04 10:00,3,yes\n2,4/3/2026 1:05 PM,1.0,FALSE\n"]


def fuzz_archives(folder):
    archive, manifest = sealed()

    def attempt(data):
        with tempfile.TemporaryDirectory(dir=folder) as outer:
            (inner := Path(outer, "inner")).mkdir()
            try:
                unpack(data, manifest.model_copy(update={"source_archive_digest": dig(data)}), inner)
            finally:
                assert list(Path(outer).iterdir()) == [inner]

    return attempt, [archive]


TARGETS = {"templates": fuzz_templates, "exports": fuzz_exports, "worklists": fuzz_worklists, "archives": fuzz_archives}


def main(target, *flags):
    folder = Path("build/fuzz", target)
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    attempt, seeds = TARGETS[target](folder)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def refusing(data):
        with suppress(Refusal):
            attempt(data)

    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", "-timeout=10", *flags], refusing)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
