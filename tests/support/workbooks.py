"""Workbooks written as XML, since openpyxl cannot write a formula's result, or much else that spreadsheets do."""

import io
import zipfile
from xml.sax.saxutils import quoteattr

from openpyxl.utils import get_column_letter

from handfast.operations.worklist.results_file import results_file
from tests.support.history import interface, plan_of

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


class Xml(str):
    """A cell's attributes and content, such as `t="e"><v>#N/A</v>`."""


def formula(result):
    return Xml(f"><f>A1</f><v>{result!r}</v>")


def xlsx(lines, *, rows=None, before="", after="", strings=(), book="", sheet=""):
    """A cell is a value, or a value and its format: a code, or the number of a built-in one.

    `rows` has the attributes of rows by number. `before` and `after` stand around the cells, `book` after the sheets.
    """
    formats, shared, written = {0: 0}, list(strings), []
    for number, line in enumerate(lines, 1):
        written.append(f'<row r="{number}" {(rows or {}).get(number, "")}>')
        for column, cell in enumerate(line, 1):
            value, shown = cell if isinstance(cell, tuple) else (cell, 0)
            if isinstance(value, int | float):
                value = Xml(f"><v>{value!r}</v>")
            elif value is not None and not isinstance(value, Xml):
                shared.append(f"<t>{value}</t>")
                value = Xml(f't="s"><v>{len(shared) - 1}</v>')
            if value is not None:
                style = formats.setdefault(shown, len(formats))
                written.append(f'<c r="{get_column_letter(column)}{number}" s="{style}" {value}</c>')
        written.append("</row>")
    return package(f"{before}<sheetData>{''.join(written)}</sheetData>{after}", shared, formats, book, sheet)


def package(content, strings=(), formats=(0,), book="", sheet=""):
    ids = {shown: shown if isinstance(shown, int) else 164 + place for place, shown in enumerate(formats)}
    codes = "".join(f'<numFmt numFmtId="{id}" formatCode={quoteattr(code)}/>' for code, id in ids.items() if id > 163)
    styles = "".join(f'<xf numFmtId="{id}"/>' for id in ids.values())
    styles = f"<numFmts>{codes}</numFmts><cellXfs>{styles}</cellXfs>"
    sheets = f'<sheets><sheet name="One" sheetId="1" r:id="worksheet" {sheet}/></sheets>'
    parts = {
        "_rels/.rels": links(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": links(worksheet="/xl/one.xml", styles="styles.xml", sharedStrings="text.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{LINKS}">{sheets}{book}</workbook>',
        "xl/styles.xml": f'<styleSheet xmlns="{MAIN}">{styles}</styleSheet>',
        "xl/text.xml": f'<sst xmlns="{MAIN}">{"".join(f"<si>{string}</si>" for string in strings)}</sst>',
        "xl/one.xml": f'<worksheet xmlns="{MAIN}">{content}</worksheet>',
    }
    return zipped(parts)


def links(**targets):
    items = (f'<Relationship Id="{kind}" Type="{LINKS}/{kind}" Target="{to}"/>' for kind, to in targets.items())
    return f"<Relationships>{''.join(items)}</Relationships>"


def zipped(parts):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return out.getvalue()


def rewritten(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return zipped({name: change(archive.read(name).decode()) for name in archive.namelist()})


def merges(*names):
    return "<mergeCells>" + "".join(f'<mergeCell ref="{name}"/>' for name in names) + "</mergeCells>"


def write_results(path, table, results):
    plan = plan_of(dict.fromkeys(("intake", "posting"), interface("emr", "mrn")))
    path.write_bytes(results_file(plan, table, results, "xlsx" if path.suffix.lower() == ".xlsx" else "csv"))
