import pytest

from tests.support.checks import refused
from tests.support.http_reads import ONE, TWO, found


def graphql(query, records="rows.nodes", more=""):
    return f'{{kind: graphql, key: id, query: "{query}", records: {records}, {more}}}'


def rows(nodes=ONE, **beside):
    return {"data": {"rows": {"nodes": nodes, **beside}}}


@pytest.mark.parametrize(
    ("spec", "reply"),
    [
        (graphql("{ rows { x } }"), rows(nextToken="t")),
        (graphql("{ rows { x } }"), rows(paginatorInfo={"hasMorePages": True})),
        (graphql("{ rows { x } }"), rows(hasMore=True)),
        (graphql("{ rows { x } }"), rows(cursor="c")),
        (graphql("{ rows { x } }"), rows(meta={"pagination": {"total": 2}})),
        (graphql("{ rows(last: 3) { x } }"), rows(pageInfo={"hasNextPage": False, "hasPreviousPage": True})),
        (graphql("{ rows(last: 1) { x } }"), rows(pageInfo={"hasNextPage": False})),
        (graphql("{ rows(first: 1) { x } }"), rows(pageInfo={"hasPreviousPage": False, "endCursor": "c"})),
        (graphql("query($n: Int = 1) { rows(first: $n) { x } }"), rows()),
        (graphql("query($n: Int! = 1) { rows(pagination: {pageSize: $n}) { x } }"), rows()),
        (graphql("query($in: In) { rows(input: $in) { x } }", more="variables: {in: {first: 1}}"), rows()),
        (graphql("{ rows { x } }"), rows([{"id": 1, "lines": {"nextToken": "t"}}])),
        (graphql("{ rows { x } }"), {"data": rows()["data"] | {"others": {"pageInfo": {"hasNextPage": True}}}}),
        (graphql("{ rows { nodes { lines(first: 1) { x } } } }", "rows.nodes.lines"), rows([{"lines": ONE}])),
        (graphql("query($n: Int = 1) { rows(maxResults: $n) { x } }"), rows()),
    ],
    ids=range(15),
)
async def test_a_list_that_may_be_cut_short_is_no_result(web, spec, reply):
    web.replies(reply)
    with refused("read.truncated"):
        await found(web, spec)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("spec", "reply"),
    [
        (graphql("{ rows(last: 1) { x } }"), rows(pageInfo={"hasPreviousPage": False})),
        (graphql("{ rows(first: 1) { x } }"), rows(nextToken=None)),
        (graphql("{ rows(first: 1) { x } }"), rows(paginatorInfo={"hasMorePages": False})),
        (graphql("query($n: Int = 1) { rows(first: $n) { x } }", more="variables: {n: 5}"), rows()),
        (graphql("{ rows { x } }"), rows(__typename="Rows", pageInfo={"hasNextPage": False, "endCursor": "c"})),
    ],
    ids=range(5),
)
async def test_a_whole_list_is_accepted(web, version, spec, reply):
    web.replies(reply)
    assert await found(web, spec, version) == ["1"]


async def test_a_parents_own_fields_are_no_signs(web):
    web.replies({"data": {"invoice": {"total": "125.10", "status": "FAILED", "lines": ONE}}})
    assert await found(web, graphql("{ invoice { total status lines { id } } }", "invoice.lines")) == ["1"]


async def test_a_token_or_the_last_edges_cursor_is_followed(web):
    web.replies(rows(nextToken="t"), rows(TWO, nextToken=None))
    spec = graphql("query($token: String) { rows(nextToken: $token) { x } }", more="cursor: token")
    assert await found(web, spec, 2) == ["1", "2"]

    def edges(node, **info):
        return {"data": {"rows": {"edges": [{"node": node, "cursor": "e"}], "pageInfo": info}}}

    web.replies(edges(*ONE, hasNextPage=True), edges(*TWO, hasNextPage=False, hasPreviousPage=True))
    assert await found(web, graphql("query($after: ID) { rows(after: $after) { x } }", "rows.edges"), 2) == ["1", "2"]
    assert [request.fields["variables"] for request in web.requests] == [{}, {"token": "t"}, {}, {"after": "e"}]


async def test_the_envelope_and_empty_hold_here_too(web):
    web.replies(rows(weiter="c") | {"extensions": {"cost": 3}})
    with refused("read.unexplained", "envelope: {extensions.cost: any, rows.weiter: any}"):
        await found(web, graphql("{ rows { x } }"), 2)
    web.replies({"data": {"rows": None}})
    assert await found(web, graphql("{ rows { x } }", more="empty: [missing]")) == []
    for reply, code in [({"data": None}, "read.malformed"), (rows([], success=False), "read.failed")]:
        web.replies(reply)
        with refused(code):
            await found(web, graphql("{ rows { x } }", more="empty: [missing]"))
