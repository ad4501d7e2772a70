"""Version 2's rule that nothing unexplained may stand beside the records, and what "no records" may look like."""

import re

import pytest

from handfast.services.verifier.reads import Reads
from tests.support.checks import access, bind, refused
from tests.support.http_reads import ONE, TWO, declaring, found, rest
from tests.support.web import Reply


@pytest.mark.parametrize(
    ("beside", "line"),
    [
        ({"weiter": "seite-2"}, "{weiter: any}"),
        ({"vollstaendig": False, "rest": 0}, "{vollstaendig: any, rest: any}"),
        ({"success": True, "request_id": "seite-2"}, "{success: any, request_id: any}"),
        ({"meta": {"total": 1, "trace": {"a": "seite-2"}}}, "{meta.trace: any}"),
        ({"complete": "partly"}, "{complete: any}"),
        ({"@odata.context": "seite-2"}, '{"@odata.context": any}'),
        ({"links": [{"rel": "self", "href": "/seite-2"}]}, "{links.self: any}"),
        ({"kin": {"relation": "seite-2 next"}}, "{kin: any}"),
        ({"included": [{"id": "seite-2"}]}, "{included: any}"),
        ({"previous": "/seite-2", "page": 3}, "{previous: any, page: any}"),
    ],
    ids=str,
)
async def test_the_message_gives_the_line_that_explains_a_member(web, beside, line):
    web.replies({"items": ONE} | beside)
    assert await found(web, rest(), 1) == ["1"]
    with refused("read.unexplained") as caught:
        await found(web, rest(), 2)
    assert "seite-2" not in str(caught.value)
    (advised,) = re.findall("`(envelope: .*?)`", caught.value.cause)
    assert advised == f"envelope: {line}"
    assert await found(web, rest(advised), 2) == ["1"]


@pytest.mark.parametrize("name", ["ann@example.org", "Ann Ruiz", "P-7001", "00123", "ruiz"])
async def test_a_name_that_may_be_a_value_is_not_shown(web, name):
    web.replies({"items": ONE, name: 1, "meta": {name: 1}})
    with refused("read.unexplained") as caught:
        await found(web, rest('params: {q: "{who}"}'), 2, who="Ruiz")
    assert name not in str(caught.value)


async def test_true_may_be_written_in_any_case(web):
    web.replies({"items": ONE, "success": True})
    assert await found(web, rest("envelope: {success: True}"), 2) == ["1"]


async def test_what_is_empty_or_checked_needs_no_line(web):
    empty = {"errors": [], "note": "", "trace": None, "meta": {"debug": {}}}
    paging = {"count": 2, "total": 2, "limit": 5, "total_pages": 2}
    web.replies(
        {"items": ONE, "page": 1, "offset": 0, "has_more": True, "next": "?p=2", "previous": None} | empty | paging,
        {"items": TWO, "page": 2, "offset": 1, "has_more": False, "next": None, "previous": "?p=1"} | empty | paging,
    )
    assert await found(web, rest(), 2) == ["1", "2"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("beside", "passes"),
    [
        ({"mode": "live", "meta": {"v": 3, "id": {"a": 1}}, "notes": []}, True),
        ({"mode": "test"}, True),
        ({}, True),
        ({"mode": "replica"}, False),
        ({"mode": None}, False),
        ({"meta": {"v": 4}}, False),
        ({"meta": {"other": 1}}, False),
        ({"notes": ["late"]}, False),
        ({"other": 1}, False),
    ],
    ids=str,
)
async def test_a_declared_envelope_holds_in_both_versions(web, version, beside, passes):
    web.replies({"items": ONE} | beside)
    spec = rest("envelope: {mode: [live, test], meta: {v: 3}, meta.id: any, notes: []}")
    if passes:
        assert await found(web, spec, version) == ["1"]
    else:
        with refused("read.unexplained"):
            await found(web, spec, version)


@pytest.mark.parametrize(
    ("spec", "replies"),
    [
        (rest(), [{"items": ONE, "next": "?p=2"}, {"items": TWO, "odd": 1}]),
        (rest(records="a.items"), [{"a": {"items": ONE, "odd": 1}}]),
        (rest(records="items.lines.data"), [{"items": [{"id": 9, "lines": {"data": ONE, "odd": 1}}]}]),
        (rest("single: true"), [{"items": {"id": 1}, "odd": 1}]),
        (rest("paged: false"), [{"items": ONE, "total": 5}]),
    ],
    ids=range(5),
)
async def test_the_rule_holds_on_every_page_and_level(web, spec, replies):
    web.replies(*replies)
    with refused("read.unexplained"):
        await found(web, spec, 2)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("reply", "records", "empty"),
    [
        ({}, "items", "missing"),
        ({"QueryResponse": {}}, "QueryResponse.Invoice", "missing"),
        ({"items": None, "total": 0}, "items", "missing"),
        (Reply(b"", 204), "items", "204"),
        (Reply({"detail": "Not found."}, 404), "items", "404"),
    ],
    ids=range(5),
)
async def test_no_records_counts_only_in_the_form_that_the_read_declares(web, version, reply, records, empty):
    web.replies(reply)
    assert await found(web, rest(f"empty: [{empty}]", records), version) == []
    assert await found(web, rest(f"empty: {empty}, single: true, envelope: {{total: 0}}", records), version) == []
    others = ", ".join({"404", "204", "missing"} - {empty})
    with refused("read.malformed" if empty == "missing" else "read.failed"):
        await found(web, rest(f"empty: [{others}]", records), version)


@pytest.mark.parametrize(
    ("replies", "code"),
    [
        ([{"message": "Try later"}], "read.unexplained"),
        ([{"Items": ONE}], "read.unexplained"),
        ([{"items": "Try later"}], "read.unexplained"),
        ([{"items": {"id": 1}}], "read.unexplained"),
        (['"Try later"'], "read.unexplained"),
        ([{"error": "Try later"}], "read.failed"),
        ([{"items": None, "total": 3}], "read.truncated"),
        ([{"items": None, "has_more": True}], "read.truncated"),
        ([b""], "read.malformed"),
        ([Reply(b"", 404, {"Age": 5})], "read.stale"),
        ([Reply(b"", 410)], "read.failed"),
        ([{"items": ONE, "next": "?p=2"}, Reply(b"", 404)], "read.failed"),
        ([{"items": ONE, "next": "?p=2"}, Reply(b"", 204)], "read.failed"),
        ([{"items": ONE, "next": "?p=2"}, {}], "read.malformed"),
    ],
    ids=range(14),
)
async def test_empty_never_turns_a_failure_into_an_absence(web, replies, code):
    web.replies(*replies)
    with refused(code):
        await found(web, rest("empty: [404, 204, missing]"), 1)


async def test_text_in_place_of_a_single_record_is_no_absence(web):
    web.replies({"data": "Try later"})
    with refused("read.unexplained"):
        await found(web, rest("empty: [missing], single: true", "data.contact"))


@pytest.mark.parametrize(("after_settle", "held"), [(Reply(b"", 404), 0), ({"items": ONE}, 1)])
async def test_a_404_shows_a_deletion_only_if_it_outlasts_settle(web, monkeypatch, after_settle, held):
    async def settle(seconds):
        assert seconds == declared.settle
        web.replies(after_settle)

    declared, reads = declaring(rest("empty: [404]")), Reads({"app": access(url=web.url)})
    web.replies({"items": ONE}, Reply(b"", 404))
    before = await reads.take(declared, ["it"], bind(declared))
    monkeypatch.setattr("asyncio.sleep", settle)
    after = await reads.take_after(declared, bind(declared), before)
    await reads.aclose()
    assert (len(after["it"]), len(web.requests)) == (held, 3)


@pytest.mark.parametrize(
    ("more", "saying"),
    [
        ("empty: [500]", "'404', '204' or 'missing'"),
        ("envelope: [success]", "a mapping"),
        ("envelope: {a: [{b: c}]}", "envelope.a: it should be `any`"),
    ],
)
def test_a_mistaken_declaration_is_refused(more, saying):
    with refused("file.invalid", saying):
        declaring(rest(more))
