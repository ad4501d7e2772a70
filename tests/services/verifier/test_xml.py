"""XML and SOAP, in reads and actions."""

from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handfast.contracts.refusal import Refusal
from handfast.contracts.values.xml_replies import load_xml
from tests.support.checks import act, bind, capability, refused
from tests.support.http_reads import declaring, found, rest
from tests.support.web import Reply

SOAP_11, SOAP_12 = "http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"
FAULT = "<s:Fault><faultstring>No such patient: Ann</faultstring></s:Fault>"


def soap(body, namespace=SOAP_11):
    return f'<s:Envelope xmlns:s="{namespace}"><s:Body>{body}</s:Body></s:Envelope>'


def xml(text, status=200):
    return Reply(text.encode(), status, {"Content-Type": "text/xml"})


def search(more="", body="<Find><name>{name}</name><token/></Find>"):
    return rest(f"method: POST, xml: '{soap(body)}', {more}", "Envelope.Body.Found.rows.row")


def rows(*ids, beside=""):
    return xml(soap(f"<Found><rows>{''.join(f'<row><id>{id}</id></row>' for id in ids)}</rows>{beside}</Found>"))


def test_a_reply_becomes_cells():
    text = """<a:r xmlns:a="urn:a" xmlns:i="http://www.w3.org/2001/XMLSchema-instance" id="007">
      <!-- note --><n i:type="int">1.10</n><n> 2 </n><gone i:nil="true"/><blank/>
      <a:price unit="EUR">5</a:price><note><![CDATA[<b>]]>&amp;&#233;</note></a:r>"""
    record = {"@id": "007", "n": ["1.10", " 2 "], "gone": None, "blank": "", "note": "<b>&é"}
    assert load_xml(text.encode()) == {"r": record | {"price": {"@unit": "EUR", "#text": "5"}}}


@pytest.mark.parametrize(
    ("data", "charset"),
    [
        ("<a>é</a>".encode("utf-8-sig"), "utf-8"),
        ("<a>é</a>".encode("utf-16"), None),
        ("<a>é</a>".encode("latin-1"), "iso-8859-1"),
        ('<?xml version="1.0" encoding="windows-1252"?><a>é</a>'.encode("cp1252"), None),
    ],
)
def test_a_replys_encoding_is_its_headers_or_its_own(data, charset):
    assert load_xml(data, charset) == {"a": "é"}


@pytest.mark.parametrize("ids", [[], ["1"], ["1", "2"]])
async def test_none_one_or_several_records(web, ids):
    web.replies(rows(*ids))
    assert await found(web, search("headers: {SOAPAction: Find}"), 2, name="A & <B>") == ids
    (request,) = web.requests
    assert (request.headers["Content-Type"], request.headers["SOAPAction"]) == ("text/xml; charset=utf-8", "Find")
    assert ElementTree.fromstring(request.body).findtext(".//name") == "A & <B>"


async def test_a_cursor_goes_into_its_element(web):
    web.replies(rows("1", beside="<onward>a&amp;b</onward>"), rows("2", beside="<onward/>"))
    assert await found(web, search("next: Envelope.Body.Found.onward, cursor: token"), 2, name="A") == ["1", "2"]
    assert [ElementTree.fromstring(request.body).findtext(".//token") for request in web.requests] == ["", "a&b"]


async def test_an_atom_feed_is_followed_by_its_link(web):
    web.replies(
        xml('<feed><link rel="next" href="?p=2"/><entry><id>1</id></entry></feed>'),
        xml("<feed><entry><id>2</id></entry></feed>"),
    )
    assert await found(web, rest("format: xml", "feed.entry"), 2) == ["1", "2"]
    with refused("read.malformed", "`format: xml`"):
        await found(web, rest())


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (xml(soap(FAULT), 500), "read.failed"),
        (xml(soap(FAULT)), "read.failed"),
        (xml(soap(FAULT, SOAP_12), 404), "read.failed"),
        (Reply(soap(FAULT).encode("utf-16")), "read.failed"),
        (rows(beside="<success>false</success>"), "read.failed"),
        (rows("1", beside="<done>false</done>"), "read.truncated"),
        (rows("1", beside='<paging total="2"/>'), "read.truncated"),
        (xml(soap("<Found><rows><Row><id>1</id></Row></rows></Found>")), "read.unexplained"),
        (xml(soap("<Found><rows>Ann is locked</rows></Found>")), "read.unexplained"),
        (xml("<html><body>Ann</body></html>"), "read.unexplained"),
        (xml(soap("<Found>Ann")), "read.malformed"),
        (xml("<a>" * 5000 + "</a>" * 5000), "read.malformed"),
        (xml('<!DOCTYPE a [<!ENTITY b "Ann">]>' + soap("<Found><rows>&b;</rows></Found>")), "read.malformed"),
    ],
    ids=range(13),
)
async def test_a_reply_that_cannot_be_believed_is_never_empty(web, reply, code):
    web.replies(reply)
    with refused(code) as caught:
        await found(web, search("empty: [404, missing]"), name="A")
    assert "Ann" not in str(caught.value)


@pytest.mark.parametrize("body", ["", "<Found/>"])
async def test_only_the_records_own_parent_is_an_empty_list(web, body):
    web.replies(xml(soap(body)))
    with refused("read.malformed"):
        await found(web, search(), name="A")


async def test_no_entity_is_fetched(web, elsewhere):
    web.replies(xml(f'<!DOCTYPE a SYSTEM "{elsewhere.url}" [<!ENTITY b SYSTEM "{elsewhere.url}">]><a>&b;</a>'))
    with refused("read.malformed", "DOCTYPE"):
        await found(web, rest("format: xml"))


@given(st.lists(st.sampled_from([*"<>&'\"\r\n\t aé😀\x01\x85\u2028\ufffe", "]]>", "&amp;"]), min_size=1).map("".join))
def test_a_value_arrives_as_it_is_or_is_refused(value):
    declared = capability("""params: {x: text}\naction: {kind: http, path: /, xml: "<a b='{x}'><c>{x}</c></a>"}""")
    try:
        body = declared.action.filled_body(bind(declared, x=value))
    except Refusal:
        assert any(
            character in "\ufffe\uffff" or (character < " " and character not in "\t\r\n") for character in value
        )
    else:
        root = ElementTree.fromstring(body.content)
        assert (root.attrib, [(child.tag, child.text, len(child)) for child in root]) == (
            {"b": value},
            [("c", value, 0)],
        )


async def test_an_action_repeats_elements_and_leaves_out_what_is_absent(web):
    line = '<line for_each="lines" n="{item.n}"><![CDATA[<s>{item.sku}</s>]]></line>'
    body = f'<Add by="{{note}}"><note>{{note}}</note>{line}</Add>'
    text = f"""
        params: {{note: optional text, lines: [{{sku: text, n: integer}}]}}
        action: {{kind: http, path: /, xml: '{soap(body, SOAP_12)}'}}
        """
    web.replies(xml(soap(FAULT)))
    report = await act(text, {"lines": [{"sku": "a<", "n": 1}, {"sku": "b", "n": 2}]}, {"url": web.url})
    assert (report.status, "Ann" in report.summary, "Ann" in report.detail) == ("failed", False, True)
    (request,) = web.requests
    assert request.headers["Content-Type"] == "application/soap+xml; charset=utf-8"
    added = ElementTree.fromstring(request.body).find(".//Add")
    assert [(each.attrib, each.text) for each in added.iter()] == [
        ({}, None),
        ({"n": "1"}, "<s>a&lt;</s>"),
        ({"n": "2"}, "<s>b</s>"),
    ]


@pytest.mark.parametrize(
    ("template", "saying"),
    [
        ("<{x}/>", "it is not XML"),
        ("<!DOCTYPE a><a/>", "DOCTYPE"),
        ("<a>{typo}</a>", "{typo} is neither"),
        ('<a><b for_each="x"/></a>', "is not a list parameter"),
    ],
)
def test_a_mistaken_template_is_refused(template, saying):
    with refused("file.invalid", saying):
        capability(f"params: {{x: text}}\naction: {{kind: http, path: /, xml: '{template}'}}")


def test_a_soap_read_may_share_the_actions_path_but_not_its_operation():
    def beside(operation, header):
        action = f"{{kind: http, path: /rows, headers: {{soapaction: {header}}}, xml: '{soap(operation)}'}}"
        return declaring(search("headers: {SOAPAction: urn:find}"), ["name"], action=action)

    assert beside("<Add/>", "urn:add")
    for operation, header in [("<Find/>", "urn:add"), ("<Add/>", "urn:find")]:
        with refused("file.invalid", "the action's method and path"):
            beside(operation, header)
