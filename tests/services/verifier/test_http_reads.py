import gzip
import logging
import tracemalloc
import zlib

import pytest

from handfast.contracts.values.records import MAX_READ_BYTES, dump_exact
from handfast.services.verifier.reads import Reads
from tests.support.checks import access, bind, capability, ids, read, refused
from tests.support.web import HANG_UP, Reply

ONE, TWO = [{"id": 1}], [{"id": 2}]


def rest(more=""):
    return f"{{kind: rest, key: id, path: /rows, records: items, {more}}}"


async def test_a_value_is_data_in_the_path_and_the_query_and_reaches_no_log(web, caplog):
    caplog.set_level(logging.INFO)
    spec = '{kind: rest, key: id, path: "/of/{who}/rows", params: {q: "{who}"}}'
    assert await read(spec, {"who": "a/../b?c=d&e#é"}, url=f"{web.url}/api/") == []
    (request,) = web.requests
    assert (request.path, request.query) == ("/api/of/a%2F..%2Fb%3Fc%3Dd%26e%23%C3%A9/rows", {"q": "a/../b?c=d&e#é"})
    assert request.headers["Cache-Control"] == "no-cache"
    assert "rows" not in caplog.text


@pytest.mark.parametrize("who", ["", ".", ".."])
async def test_a_value_cannot_climb_a_path(web, who):
    with refused("template.unsafe_value"):
        await read('{kind: rest, key: id, path: "/of/{who}/rows"}', {"who": who}, url=web.url)
    assert web.requests == []


@pytest.mark.parametrize(
    ("more", "first", "second_target"),
    [
        ("", {"next": "/rows?p=2"}, "/rows?p=2"),
        ("", {"@odata.nextLink": "?p=2", "@odata.count": 2}, "/rows?p=2"),
        ("", {"_links": {"next": {"href": "/rows?p=2"}}}, "/rows?p=2"),
        ("", Reply({"items": ONE}, headers={"Link": '<rows?p=2>; rel="next"'}), "/rows?p=2"),
        ("next: onward", {"onward": "/rows?p=2"}, "/rows?p=2"),
        ("next: meta.token, cursor: from", {"meta": {"token": "a&b"}, "has_more": True}, "/rows?from=a%26b"),
        ("page: p, params: {p: 0}", {"has_more": True}, "/rows?p=1"),
        ("offset: skip, params: {skip: 0, limit: 1}", {}, "/rows?skip=1&limit=1"),
    ],
)
async def test_every_page_is_read(web, more, first, second_target):
    web.replies(first if isinstance(first, Reply) else {"items": ONE} | first, {"items": TWO}, {"items": []})
    assert ids(await read(rest(more), url=web.url)) == ["1", "2"]
    assert web.requests[1].target == second_target


@pytest.mark.parametrize(
    ("more", "beside", "headers"),
    [
        ("", {"total": 2}, {}),
        ("", {"total": 0}, {}),
        ("", {"count": 2, "next": None}, {}),
        ("", {"meta": {"pagination": {"total_count": 2}}}, {}),
        ("", {"hasMore": True}, {}),
        ("", {"nextPageToken": "abc"}, {}),
        ("", {"next_page": 2}, {}),
        ("", {"per_page": 1}, {}),
        ("", {}, {"X-Total-Count": 2}),
        ("", {}, {"Content-Range": "0-0/2"}),
        ("params: {limit: 1}", {}, {}),
        ("total: found", {}, {}),
    ],
    ids=str,
)
async def test_a_page_with_any_sign_of_more_is_not_taken_for_the_whole(web, more, beside, headers):
    web.replies(Reply({"items": ONE} | beside, headers=headers))
    with refused("read.truncated"):
        await read(rest(more), url=web.url)


@pytest.mark.parametrize(
    ("more", "beside"),
    [
        ("params: {limit: 1}", {"total": 1}),
        ("params: {limit: 1}", {"has_more": False}),
        ("params: {limit: 1}", {"next": None}),
        ("params: {limit: 2}", {"count": 1, "next_cursor": ""}),
        ("paged: false", {"total": "125.10", "next": "Tuesday"}),
    ],
    ids=str,
)
async def test_a_last_page_is_accepted(web, more, beside):
    web.replies({"items": ONE} | beside)
    assert ids(await read(rest(more), url=web.url)) == ["1"]


async def test_one_record_or_records_inside_others(web):
    web.replies({"id": 5, "total": 9}, {"items": [{"lines": ONE}, {"lines": []}, {"lines": TWO}]})
    assert ids(await read("{kind: rest, key: id, path: /5, single: true}", url=web.url)) == ["5"]
    assert ids(await read("{kind: rest, key: id, path: /all, records: items.lines}", url=web.url)) == ["1", "2"]


GZIP = {"Content-Encoding": "gzip"}
EMPTY = b'{"items": []}'


@pytest.mark.parametrize(
    ("replies", "code"),
    [
        ([Reply({"items": []}, 500)], "read.failed"),
        ([Reply({"items": []}, 404)], "read.failed"),
        ([Reply({"items": []}, 206)], "read.failed"),
        ([HANG_UP], "read.failed"),
        ([Reply(EMPTY, headers={"Content-Length": 99, "Connection": "close"})], "read.failed"),
        ([Reply(gzip.compress(EMPTY)[:-4], headers=GZIP)], "read.failed"),
        ([{"items": ONE, "next": "?p=2"}, Reply(b"", 503)], "read.failed"),
        ([Reply(EMPTY, headers={"Age": 30})], "read.stale"),
        ([b""], "read.malformed"),
        (["<h1>Sign in</h1>"], "read.malformed"),
        ([{"error": "busy"}], "read.malformed"),
        ([{"items": None}], "read.malformed"),
        ([{"items": [None]}], "read.malformed"),
        ([b'{"items": [{"id": 1}], "items": []}'], "read.malformed"),
        ([b"[" * 100_000], "read.malformed"),
        ([{"items": [{"name": "Ann"}]}], "read.no_key"),
        ([{"items": ONE, "next": "?p=2"}, {"items": ONE}], "read.repeated_record"),
        ([{"items": ONE, "next": "?p=2", "total": 3}, {"items": TWO}], "read.truncated"),
        ([{"items": [], "next": "?p=2"}], "read.truncated"),
    ],
    ids=range(19),
)
async def test_a_read_that_cannot_be_believed_is_never_empty(web, replies, code):
    web.replies(*replies)
    with refused(code):
        await read(rest(), url=web.url)


async def test_a_system_that_stalls_or_is_down(web):
    web.answer = web.stall
    with refused("read.timeout"):
        await read(rest(), url=web.url, timeout=0.1)
    web.__exit__()
    with refused("read.failed"):
        await read(rest(), url=web.url)


async def test_a_compressed_reply_is_inflated_only_up_to_the_limit(web):
    packer, megabyte = zlib.compressobj(wbits=31), bytes(1 << 20)
    head = packer.compress(megabyte) + packer.flush(zlib.Z_FULL_FLUSH)
    more = packer.compress(megabyte) + packer.flush(zlib.Z_FULL_FLUSH)
    web.replies(Reply(gzip.compress(dump_exact({"items": ONE})), headers=GZIP), Reply(head + more * 500, headers=GZIP))
    assert ids(await read(rest(), url=web.url)) == ["1"]
    tracemalloc.start()
    try:
        with refused("read.too_large", "Narrow the read"):
            await read(rest(), url=web.url)
        assert tracemalloc.get_traced_memory()[1] < 4 * MAX_READ_BYTES
    finally:
        tracemalloc.stop()


async def test_no_redirect_or_next_link_takes_credentials_to_another_origin(web, elsewhere):
    settings = {"url": web.url, "headers": {"X-Key": "secret"}}
    web.replies(Reply(b"", 307, {"Location": elsewhere.url}))
    with refused("read.failed", "redirect"):
        await read(rest(), **settings)
    own = web.url.removeprefix("http://")
    for link in (elsewhere.url, elsewhere.url[5:], f"http://{own}@{elsewhere.url[7:]}/", f"https://{own}/"):
        web.replies({"items": ONE, "next": link})
        with refused("read.foreign_link"):
            await read(rest(), **settings)


async def test_a_save_that_lands_between_two_reads_is_seen_whole(web):
    declared = capability(
        """
        reads: {charges: {kind: rest, key: id, path: /charges}, rows: {kind: rest, key: id, path: /rows}}
        effects:
          audit: {read: charges, change: created, count: 0..1, match: {kind: audit}}
          row: {read: rows, change: created, match: {id: 1}}
        """
    )
    reads, bindings = Reads({"app": access(url=web.url)}), bind(declared)
    before = await reads.take(declared, declared.reads, bindings)
    web.replies([], ONE)
    after = await reads.take_after(declared, bindings, before)
    await reads.aclose()
    assert {name: len(table) for name, table in after.items()} == {"charges": 1, "rows": 1}


def graphql(records="rows.nodes", query="query($who: ID, $after: String) { rows(of: $who, after: $after) { id } }"):
    return f'{{kind: graphql, key: id, query: "{query}", variables: {{who: "{{who}}"}}, records: {records}}}'


def connection(cursor=None, **more):
    return {"data": {"rows": {"pageInfo": {"hasNextPage": bool(cursor), "endCursor": cursor}, **more}}}


@pytest.mark.parametrize("part", ["nodes", "edges"])
async def test_graphql_follows_a_connection_with_values_as_variables(web, part):
    first, second = ([{"node": rows[0]}] if part == "edges" else rows for rows in (ONE, TWO))
    web.replies(connection("c1", **{part: first}), connection(totalCount=2, **{part: second}))
    assert ids(await read(graphql(f"rows.{part}"), {"who": '") { x }'}, url=web.url)) == ["1", "2"]
    assert [request.fields["variables"] for request in web.requests] == [
        {"who": '") { x }'},
        {"who": '") { x }', "after": "c1"},
    ]


@pytest.mark.parametrize(
    ("spec", "reply", "code"),
    [
        (graphql(), connection(nodes=[]) | {"errors": [{"message": "Ann"}]}, "read.failed"),
        (graphql(), {"data": {"rows": None}}, "read.malformed"),
        (graphql(), connection(nodes=[None]), "read.malformed"),
        (graphql(), connection(nodes=ONE, totalCount=2), "read.truncated"),
        (graphql(), connection("same", nodes=[]), "read.truncated"),
        (graphql(), connection(nodes=[{"id": 1, "lines": {"pageInfo": {"hasNextPage": True}}}]), "read.truncated"),
        (graphql(query="{ rows { id } }"), connection("c1", nodes=ONE), "read.truncated"),
        (graphql("rows", "{ rows(first: 1) { id } }"), {"data": {"rows": ONE}}, "read.truncated"),
    ],
    ids=range(8),
)
async def test_a_partial_graphql_result_is_no_result(web, spec, reply, code):
    web.replies(reply)
    with refused(code) as caught:
        await read(spec, {"who": "1"}, url=web.url)
    assert "Ann" not in str(caught.value)
