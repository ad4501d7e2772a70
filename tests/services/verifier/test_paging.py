"""Each declared way to a later page, by GET and by POST."""

from types import SimpleNamespace

import pytest

from tests.support.checks import refused
from tests.support.http_reads import ONE, TWO, declaring, found, rest
from tests.support.ports import free_port
from tests.support.web import Reply

ROWS = [{"id": number} for number in range(1, 6)]
ALL = ["1", "2", "3", "4", "5"]


def invoices(count):
    return [{"id": at, "total": 9, "lines": [{"id": f"{at}{line}"} for line in "abc"]} for at in range(count)]


@pytest.mark.parametrize("version", [1, 2])
async def test_an_offset_counts_the_items_that_hold_the_records(web, version):
    held = invoices(6)
    held[2]["lines"] = held[3]["lines"] = []
    web.answer = lambda request: {"items": held[int(request.query["skip"]) :][:2], "total": 6}
    assert len(await found(web, rest("offset: skip, params: {skip: 0}", "items.lines"), version)) == 12
    assert [request.query["skip"] for request in web.requests] == ["0", "2", "4", "6"]


@pytest.mark.parametrize(
    ("more", "records", "reply"),
    [
        ("", "items.lines", {"items": invoices(2), "total": 6}),
        ("params: {limit: 2}", "items.lines", {"items": invoices(2)}),
        ("", "items.lines", {"items": [{"id": 9, "lines": ONE, "lines@odata.nextLink": "/more"}]}),
        ("", "items.lines.data", {"items": [{"id": 9, "lines": {"data": ONE, "has_more": True}}]}),
        ("", "items.lines.data", {"items": [{"id": 9, "lines": {"data": ONE, "total_count": 2}}]}),
    ],
    ids=range(5),
)
async def test_records_inside_items_may_be_cut_short_at_either_level(web, more, records, reply):
    web.replies(reply)
    with refused("read.truncated"):
        await found(web, rest(more, records))


@pytest.mark.parametrize("end", [{"total": 2}, {"count": 2}, {"total_pages": 2}, {"has_more": False}], ids=str)
@pytest.mark.parametrize(
    "past", [Reply(b"", 404), Reply(b"", 400), Reply(b"", 204), {"items": None}, {"items": TWO}], ids=range(5)
)
async def test_a_page_past_the_stated_end_need_not_exist(web, end, past):
    web.replies({"items": ONE}, {"items": TWO} | end, past)
    assert await found(web, rest("page: p, params: {p: 1}"), 2) == ["1", "2"]


@pytest.mark.parametrize(
    ("replies", "code"),
    [
        ([{"items": ONE}, Reply(b"", 404)], "read.failed"),
        ([{"items": ONE, "total": 2}, Reply(b"", 404)], "read.failed"),
        ([{"items": ONE, "total": 1, "has_more": True}, Reply(b"", 404)], "read.failed"),
        ([{"items": ONE, "total": 1}, {"items": TWO, "total": 1}, {"items": []}], "read.truncated"),
        ([{"items": ONE}, {"items": ONE}], "read.repeated_record"),
    ],
    ids=range(5),
)
async def test_a_page_before_the_end_must_exist(web, replies, code):
    web.replies(*replies)
    with refused(code):
        await found(web, rest("page: p, params: {p: 1}"))


async def test_a_system_that_takes_no_connection_is_said_to_be_out_of_reach():
    with refused("read.failed", "could not be reached"):
        await found(SimpleNamespace(url=f"http://127.0.0.1:{free_port()}"), rest("page: p, params: {p: 1}"))


async def test_an_empty_page_that_tells_of_more_is_not_the_end(web):
    web.replies({"items": [], "has_more": True}, {"items": ONE}, {"items": []})
    assert await found(web, rest("page: p, params: {p: 1}")) == ["1"]


@pytest.mark.parametrize(
    ("beside", "target"),
    [
        ({"@odata.nextLink": "Orders?$skiptoken=1"}, "/svc/People(1)/Orders?$skiptoken=1"),
        ({"odata.nextLink": "Orders?$skiptoken='a b'"}, "/svc/People(1)/Orders?$skiptoken='a%20b'"),
        (
            {"@odata.context": "/svc/$metadata#Orders", "@odata.nextLink": "People(1)/Orders?$skip=1"},
            "/svc/People(1)/Orders?$skip=1",
        ),
        ({"@context": "../$metadata#Orders", "@nextLink": "Next"}, "/svc/Next"),
        ({"links": [{"rel": "next", "uri": "/svc/2"}]}, "/svc/2"),
        ({"next_page": {"offset": "x", "uri": "/svc/2"}}, "/svc/2"),
        ({"@odata.nextLink": "Orders?$skiptoken=09:30"}, "/svc/People(1)/Orders?$skiptoken=09:30"),
        ({"@iot.nextLink": "/svc/2"}, "/svc/2"),
        ({"hydra:view": {"hydra:next": "/svc?page=2"}}, "/svc?page=2"),
    ],
    ids=range(9),
)
async def test_a_link_in_the_reply_is_followed(web, beside, target):
    web.replies({"value": ONE} | beside, {"value": TWO})
    assert await found(web, "{kind: rest, key: id, path: /svc/People(1)/Orders, records: value}") == ["1", "2"]
    assert web.requests[1].target == target


@pytest.mark.parametrize(("flagged", "requests"), [(True, 3), (False, 4)])
async def test_paging_by_the_last_records_id(web, flagged, requests):
    def answer(request):
        rest = ROWS[int(request.query.get("since", 0)) :]
        return {"items": rest[:2]} | ({"has_more": len(rest) > 2} if flagged else {})

    web.answer = answer
    assert await found(web, rest("starting_after: since, params: {limit: 2}"), 2) == ALL
    assert len(web.requests) == requests


@pytest.mark.parametrize(
    ("reply", "code"),
    [({"items": ONE, "has_more": True}, "read.repeated_record"), ({"items": [], "has_more": True}, "read.truncated")],
)
async def test_a_server_that_does_not_start_after_the_last_record(web, reply, code):
    web.replies(reply)
    with refused(code):
        await found(web, rest("starting_after: since"))


@pytest.mark.parametrize(
    ("more", "body", "query"),
    [
        ("next: onward, cursor: start", {"start": "c2"}, {}),
        ("next: onward, cursor: page.after", {"page": {"n": 0, "after": "c2"}}, {}),
        ("next: sort, cursor: search_after", {"search_after": [7, "a"]}, {}),
        ("next: onward, cursor: params.token", {}, {"token": "c2"}),
        ("offset: page.n", {"page": {"n": 1}}, {}),
        ("page: p, params: {p: 1}", {}, {"p": "2"}),
        ("starting_after: since", {"since": 1}, {}),
        ("next: link", {}, {"p": "2"}),
    ],
)
async def test_a_post_search_is_paged(web, more, body, query):
    web.replies({"items": ONE, "onward": "c2", "sort": [7, "a"], "link": "?p=2"}, {"items": TWO}, {"items": []})
    spec = rest(f'method: POST, json: {{email: "{{email}}", page: {{n: 0}}}}, {more}')
    assert await found(web, spec, email='a"b') == ["1", "2"]
    first, second, *_ = web.requests
    assert (first.method, first.fields) == ("POST", {"email": 'a"b', "page": {"n": 0}})
    assert (second.method, second.fields, second.query) == ("POST", first.fields | body, query)


async def test_a_form_search_is_paged(web):
    web.replies({"items": ONE, "onward": "c&2"}, {"items": TWO})
    assert await found(web, rest("method: POST, form: {a: b}, next: onward, cursor: from")) == ["1", "2"]
    assert web.requests[1].fields == {"a": "b", "from": "c&2"}


async def test_a_search_is_never_posted_to_another_path(web):
    web.replies({"items": ONE, "next": "/contacts?p=2"}, {"items": TWO})
    assert await found(web, rest("method: POST, json: {a: b}")) == ["1", "2"]
    assert (web.requests[1].method, web.requests[1].body) == ("GET", b"")


@pytest.mark.parametrize("last", [{"items": [], "cursor": "c"}, {"items": [], "cursor": "d", "has_more": False}])
async def test_a_cursor_that_is_always_there_ends_with_the_records(web, last):
    web.replies({"items": ONE, "cursor": "b"}, {"items": TWO, "cursor": "c"}, last)
    assert await found(web, rest("next: cursor, cursor: from"), 2) == ["1", "2"]


@pytest.mark.parametrize(
    ("path", "action"),
    [
        ("/contacts", "/contacts"),
        ("/contacts/", "/Contacts"),
        ("/a/../%63ontacts", "/contacts"),
        ("/contacts/{a}", "/contacts/{b}"),
        ("/contacts/{a}", "/contacts/new"),
    ],
)
def test_a_post_read_may_not_be_the_action(path, action):
    spec = f'{{kind: rest, key: id, path: "{path}", method: POST}}'
    with refused("file.invalid", "the action's method and path"):
        declaring(spec, "ab", action=f'{{kind: http, path: "{action}"}}')
    assert declaring(spec, "ab", action=f'{{kind: http, method: PUT, path: "{action}"}}')
    assert declaring(spec.replace("POST", "GET"), "ab", action=f'{{kind: http, path: "{action}"}}')


@pytest.mark.parametrize(
    ("more", "saying"),
    [
        ("json: {a: b}", "needs `method: POST`"),
        ("method: DELETE", "'GET' or 'POST'"),
        ("method: POST, json: {a: b}, offset: from", "where from starts"),
        ("starting_after: a, next: b", "only one of"),
        ("method: POST, xml: <a/>, next: b, cursor: c", "an empty <c/>"),
        ('method: POST, json: {a: "{typo}"}', "{typo} is neither"),
        ("quoting: {q: soql}", "a name under `params`"),
    ],
)
def test_a_mistaken_request_is_refused(more, saying):
    with refused("file.invalid", saying):
        declaring(rest(more))
