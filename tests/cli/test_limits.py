"""Each stated limit on input, just past its real value, through the command and under a cap on memory and CPU."""

import io
import json
import resource
import subprocess
import zipfile

import openpyxl
import pytest

from tests.support.deployment import HANDFAST

pytestmark = pytest.mark.slow

HEADER = ["mrn", "referral_no", "reason", "amount"]


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def padded(name, size):
    def case(clinic):
        path = clinic.folder / name
        path.write_bytes(path.read_bytes().ljust(size, b"\n"))
        return clinic.arguments()

    return case


def written(files, *arguments):
    def case(clinic):
        for name, content in files().items():
            path = clinic.folder / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return arguments or clinic.arguments()

    return case


def worklist(content):
    return written(lambda: {"list": content()}, "run", "referral", "--worklist", "list")


def csv(rows):
    return "".join(",".join(row) + "\n" for row in rows)


def workbook(cells=(), sheets=1):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(HEADER)
    book.active.append(["00123", "R-1", "knee", "1"])
    for row, column in cells:
        book.active.cell(row, column, "x")
    for _ in range(sheets - 1):
        book.create_sheet()
    book.save(out)
    return out.getvalue()


def packed(size):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(size))
    return out.getvalue()


def bundle_of(size):
    def case(clinic):
        taken = sum(path.stat().st_size for path in (clinic.folder / "intake").iterdir())
        (clinic.folder / "intake/large").write_bytes(bytes(size - taken))
        return clinic.arguments()

    return case


def children(count):
    def case(clinic):
        path = clinic.parent / "process-contract.json"
        parent = json.loads(path.read_text())
        parent["children"] += [parent["children"][0] | {"name": f"more{number}"} for number in range(count - 2)]
        path.write_text(json.dumps(parent))
        return clinic.arguments()

    return case


def huge_file(clinic):
    clinic.edit("intake", "params: {", "params: {scan: file, ")
    with (clinic.folder / "scan").open("wb") as file:
        file.truncate((4 << 30) + 1)
    return clinic.arguments(scan="scan")


def long_note(clinic):
    submit = [*HANDFAST, *clinic.arguments(), "--approval-mode", "each_item", "--json"]
    waiting = subprocess.run(submit, cwd=clinic.folder, capture_output=True, stdin=subprocess.DEVNULL)
    return ["cancel", json.loads(waiting.stdout)["run_id"], "--note", "n" * 2001]


CASES = {
    "YAML, size": (padded("deploy.yaml", (256 << 10) + 1), "256 KiB"),
    "YAML, levels": (written(lambda: {"deploy.yaml": "[" * 33 + "]" * 33}), "32"),
    "YAML, values": (written(lambda: {"deploy.yaml": f"[{'0,' * 20_001}]"}), "20000"),
    "JSON, size": (padded("admissions/intake.json", (1 << 20) + 1), "1 MiB"),
    "JSON, levels": (written(lambda: {"admissions/intake.json": "[" * 33 + "]" * 33}), "32"),
    "parameters": (lambda clinic: clinic.arguments(reason="x" * ((64 << 10) + 1)), "64 KiB"),
    "key": (lambda clinic: [*clinic.arguments(), "--key", "k" * 257], "256"),
    "note": (long_note, "2000"),
    "bundle, files": (written(lambda: {f"intake/{number}": "" for number in range(1000)}), "1000 files"),
    "bundle, size": (bundle_of((32 << 20) + 1), "32 MiB"),
    "Flow's workflow": (written(lambda: {"flow/workflow.json": bytes((8 << 20) + 1)}, "certify", "flow"), "8 MiB"),
    "children": (children(101), "100"),
    "file": (huge_file, "4 GiB"),
    "worklist, size": (worklist(lambda: csv([HEADER]).ljust((20 << 20) + 1, "\n")), "20 MiB"),
    "worklist, rows": (worklist(lambda: csv([HEADER, *(["1", f"R-{n}", "x", "1"] for n in range(50_001))])), "50,000"),
    "worklist, columns": (worklist(lambda: csv([HEADER + ["x"] * 497])), "500 columns"),
    "worklist, header": (worklist(lambda: csv([["title"]] * 50 + [HEADER])), "no header"),
    "workbook, unpacked": (worklist(lambda: packed((100 << 20) + 1)), "100 MiB"),
    "workbook, columns": (worklist(lambda: workbook([(1, 501)])), "500 columns"),
    "workbook, sheets": (worklist(lambda: workbook(sheets=101)), "100 sheets"),
    "workbook, cells": (worklist(lambda: workbook((row, 500) for row in range(1, 10_002))), "5,000,000"),
}


@pytest.mark.parametrize(("case", "limit"), CASES.values(), ids=CASES)
def test_input_just_past_a_limit_is_refused_by_name(clinic, case, limit):
    command = [*HANDFAST, *case(clinic)]
    done = subprocess.run(command, cwd=clinic.folder, capture_output=True, text=True, preexec_fn=capped)
    assert (done.returncode, limit in done.stderr) == (2, True), done.stderr[-2000:]
    assert clinic.emr.saves_received == []
