"""The signs of failure and of further pages that both versions heed. The shapes are those of public APIs."""

import pytest

from tests.support.checks import refused
from tests.support.http_reads import ONE, TWO, found, rest
from tests.support.web import Reply

both_versions = pytest.mark.parametrize("version", [1, 2])


@pytest.mark.parametrize(
    "beside",
    [
        {"success": False, "errors": ["quota"]},
        {"success": "false"},
        {"Success": 0},
        {"ok": False},
        {"isSuccess": False},
        {"errors": [{"message": "quota"}]},
        {"error": "quota"},
        {"error": True},
        {"id": 1, "error": {"code": -32000}},
        {"errorCode": 17},
        {"errcode": 45009},
        {"error_message": "quota"},
        {"hasErrors": True},
        {"error_count": 1},
        {"errorInfo": {"reason": "quota"}},
        {"validation_errors": ["quota"]},
        {"code": "TOO_MANY_REQUESTS"},
        {"message": "The search timed out"},
        {"Fault": {"Error": [{"code": "4000"}]}},
        {"status": "error"},
        {"status": "FAILED"},
        {"status": "OVER_QUERY_LIMIT"},
        {"status": False},
        {"stat": "fail"},
        {"status": "rejected"},
        {"api": {"status": "error"}},
        {"meta": {"id": "req-1", "status": "failed"}},
        {"id": "req-1", "status": "error"},
        {"message": "Rate limit exceeded: quota"},
        {"Ack": "Failure"},
        {"statusCode": 503},
        {"meta": {"code": 429}},
        {"meta": {"success": False}},
        {"status": {"error_code": 1008}},
        {"header": {"result": {"status": "error"}}},
        {"call": {"report": {"errors": ["quota"]}}},
        {"messages": [{"severity": "ERROR"}]},
        {"timed_out": True},
        {"_shards": {"failed": 1}},
        {"incomplete_results": True},
    ],
    ids=str,
)
async def test_a_failure_sent_with_200_is_not_an_empty_list(web, beside):
    web.replies({"items": []} | beside)
    with refused("read.failed") as caught:
        await found(web, rest())
    assert "quota" not in str(caught.value)


@both_versions
@pytest.mark.parametrize("more", ["paged: false", "single: true", "envelope: {success: any}"])
async def test_no_setting_hides_a_failure(web, version, more):
    web.replies({"success": False, "items": {"id": 1} if "single" in more else ONE})
    with refused("read.failed", "`success`"):
        await found(web, rest(more), version)


async def test_a_failure_counts_at_any_level_and_on_any_page(web):
    web.replies({"result": {"items": ONE}, "next": "?p=2"}, {"result": {"items": [], "ok": False}})
    with refused("read.failed", "`result.ok`"):
        await found(web, rest(records="result.items"))


@both_versions
@pytest.mark.parametrize(
    ("more", "records", "reply"),
    [
        ("", "data", [{"success": False, "errors": ["quota"], "data": []}]),
        ("", "result.rows", {"result": [{"success": False, "rows": []}]}),
        ("", "responses.hits.hits", {"responses": [{"timed_out": True, "hits": {"hits": ONE}}]}),
        ("", "items.lines.data", {"items": [{"id": 9, "lines": {"status": "error", "data": []}}]}),
        ("empty: [missing]", "result", [{"id": 1, "error": {"message": "quota"}}]),
        ("paged: false", "results.data", {"results": [{"status": "error", "data": []}]}),
    ],
    ids=range(6),
)
async def test_a_failure_counts_in_one_answer_of_a_batch(web, version, more, records, reply):
    web.replies(reply)
    with refused("read.failed", "tells of a failure") as caught:
        await found(web, rest(more, records), version)
    assert "quota" not in str(caught.value)


@both_versions
async def test_a_record_that_holds_the_list_may_itself_have_failed(web, version):
    payments = [
        {"id": 9, "error": "declined", "status": "failed", "lines": []},
        {"number": 8, "status": "failed", "failed": True, "lines": ONE},
        {"success": True, "errors": [], "lines": TWO},
    ]
    web.replies({"items": payments})
    assert await found(web, rest(records="items.lines"), version) == ["1", "2"]


@pytest.mark.parametrize(
    "beside",
    [
        {"offset": "itr8"},
        {"offset": 1},
        {"cursor": "c2"},
        {"info": {"more_records": True}},
        {"links": [{"rel": "next"}]},
        {"after": "t3_a"},
        {"end_cursor": "c2"},
        {"id": "req-1", "offset": "itr8"},
        {"marker": "m"},
        {"bookmark": "g1"},
        {"done": False},
        {"isLast": False},
        {"last": False},
        {"has-more": True},
        {"has_more": "true"},
        {"moreResults": "MORE_RESULTS_AFTER_LIMIT"},
        {"exceededTransferLimit": True},
        {"LastEvaluatedKey": {"id": {"S": "1"}}},
        {"continuation": "c"},
        {"@Microsoft.Dynamics.CRM.morerecords": True},
        {"cursor": "c2", "finished": "2026-03-04T09:30:00Z"},
        {"paging": {"next": {"after": "2"}}},
        {"response_metadata": {"next_cursor": "c"}},
        {"meta": {"cursor": {"next": "c"}}},
        {"meta": {"after_cursor": "c"}},
        {"page_context": {"has_more_page": True}},
        {"additional_data": {"pagination": {"more_items_in_collection": True}}},
        {"anything": {"deeper": {"hasNextPage": True}}},
        {"nav": {"next_page_token": "c"}},
        {"total_pages": 2, "page": 1},
        {"result_info": {"total_pages": 2}},
        {"meta": {"last_page": 2}},
        {"pages": {"total_pages": 2}},
        {"links": {"first": "/rows?page[offset]=0", "last": "/rows?page[offset]=1"}},
        {"numFound": 2},
        {"total": {"value": 2}},
        {"totalRecordCount": 2},
        {"recordCount": 2},
        {"incomplete_results": False, "per_page": 1},
    ],
    ids=str,
)
async def test_a_page_that_tells_of_another_is_not_the_whole(web, beside):
    web.replies({"items": ONE} | beside)
    with refused("read.truncated"):
        await found(web, rest())
    with refused("read.truncated"):  # Nor can the line that version 2 suggests hide it.
        await found(web, rest(f"envelope: {{'{next(iter(beside))}': any}}"), 2)


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Next-Cursor": "c"},
        {"X-WP-TotalPages": 2},
        {"X-Pagination-Page-Count": 2},
        {"X-Pagination": '{"HasNext": true}'},
        {"x-ms-continuation": "c"},
        {"Total-Count": 2},
        {"Sforce-Locator": "MTAw"},
        {"Link": '</rows?page=2>; rel="last"'},
        {"Link": "/rows?page=2; rel=next"},
        {"Link": '</a>; rel="next", </b>; rel="next"'},
        {"Link": '</a>; rel="next"; anchor="/other"'},
    ],
    ids=str,
)
async def test_a_header_that_tells_of_another_page(web, headers):
    web.replies(Reply({"items": ONE}, headers=headers))
    with refused("read.truncated"):
        await found(web, rest())


@pytest.mark.parametrize(
    "beside",
    [
        {"success": True, "errors": [], "error": None, "message": "", "status": "ok", "code": 200},
        {"error": False, "errors": 0, "errcode": 0, "errmsg": "ok", "errorMessage": "No error"},
        {"error": {"code": 0, "message": "Success"}, "responseCode": "NoError", "type": "default"},
        {"status": "ZERO_RESULTS", "object": "list", "url": "/v1/rows", "warnings": ["deprecated"]},
        {"offset": 0, "limit": 50, "page": 1, "total_pages": 1, "last": True, "first": True, "done": True},
        {"cursor": "c2", "has_more": False},
        {"cursor": "c2", "total": 1},
        {"cursor": None, "next_offset": -1, "next_cursor": "0", "more": False},
        {"paging": {"cursors": {"before": "a", "after": "b"}}},
        {"links": [{"rel": "self", "href": "/rows"}, {"rel": "last", "href": "/rows?page=1"}]},
        {"links": {"first": "/rows?offset=0", "last": "/rows?offset=0", "prev": "/rows?before=a"}},
        {"id": 7, "status": "failed", "failure_code": "declined", "complete": False, "pages": 300},
        {"customer": {"id": 7, "error": "unpaid", "has_more": True}},
        {"summary": {"total": "125.10", "count": 9, "failed": 2, "errors": 3, "next": "Tuesday"}},
        {"filters": {"status": "failed"}, "rate_limit": {"limit": 1, "remaining": 99}},
        {"others": {"data": TWO, "has_more": True}},
        {"type": "failed_payments", "message": "Done with no errors", "Other@odata.nextLink": "/other?p=2"},
        {"offset": "+02:00", "timezone": "Europe/Rome"},
        {"@Microsoft.Dynamics.CRM.totalrecordcount": -1, "finished": "2026-03-04T09:30:00Z", "error_count": 0},
    ],
    ids=str,
)
async def test_an_honest_version_1_read_goes_on(web, beside):
    headers = {"X-RateLimit-Limit": 1, "X-RateLimit-Remaining": 9, "Sforce-Locator": "null", "X-Cache": "Error"}
    web.replies(Reply({"items": ONE} | beside, headers=headers))
    assert await found(web, rest()) == ["1"]


async def test_a_status_that_was_searched_for_or_is_expected_is_no_failure(web):
    web.replies({"items": ONE, "status": "failed"})
    assert await found(web, rest("params: {status: failed}")) == ["1"]
    assert await found(web, rest("envelope: {status: [paid, failed]}")) == ["1"]


@both_versions
@pytest.mark.parametrize(
    ("link", "target"),
    [
        ('</rows?p=2>; rel="next last"', "/rows?p=2"),
        ('</rows?p=2>; REL="Next"', "/rows?p=2"),
        ('</rows;jsessionid=A1?p=2>; rel="next"', "/rows;jsessionid=A1?p=2"),
        ("</rows?sort=a,b&p=2>;rel=next", "/rows?sort=a,b&p=2"),
        ('</about>; title="a, <b>; rel=next"; rel=help, </rows?p=2> ; title="x=\\"y\\""; rel = "next"', "/rows?p=2"),
        ("</rows?p=2>; crossorigin; rel=next; rel=prev", "/rows?p=2"),
        ('</rows?p=2>; rel="http://www.iana.org/assignments/relation/next"', "/rows?p=2"),
    ],
)
async def test_a_link_header_is_followed(web, version, link, target):
    web.replies(Reply({"items": ONE}, headers={"Link": link}), {"items": TWO})
    assert await found(web, rest(), version) == ["1", "2"]
    assert web.requests[1].target == target


async def test_only_a_paging_link_says_that_a_full_page_is_the_last(web):
    web.replies(Reply({"items": ONE}, headers={"Link": '</docs>; rel="describedby", </rows>; rel="self"'}))
    with refused("read.truncated", "full"):
        await found(web, rest("params: {limit: 1}"))
    web.replies(Reply({"items": ONE}, headers={"Link": '</rows?page=1>; rel="first last"'}))
    assert await found(web, rest("params: {limit: 1}")) == ["1"]


@pytest.mark.parametrize("more", ["method: POST, json: {page: {size: 1}}", "params: {q: select id from a limit 1}"])
async def test_a_page_is_full_by_a_size_in_the_body_or_the_query(web, more):
    web.replies({"items": ONE})
    with refused("read.truncated", "full"):
        await found(web, rest(more))
