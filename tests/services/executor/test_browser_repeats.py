"""Pages that send their save again, and honest ones that save in parts, in Chromium. The server counts."""

import threading

import pytest
import pytest_asyncio
import yaml

from handfast.services.executor.browser import BrowserSender
from tests.support.checks import access, send
from tests.support.web import HANG_UP, Reply, Web

pytestmark = pytest.mark.asyncio(loop_scope="module")
slow = pytest.mark.slow

HELPERS = """
const sleep = ms => new Promise(wake => setTimeout(wake, ms));
const post = (path, fields, options) => fetch(path, {method: "POST", body: JSON.stringify(fields), ...options});
const failed = () => {};
"""
# `first(options)` sends the save. `arrived()` waits until the server has it, and `release()` lets it answer.
PAGE = f"""<p id=mrn>00001</p><form method=post action=/save><input name=number><input name=reason></form>
<iframe name=inner src=/blank></iframe><button id=save>Save</button><p id=done></p><p id=page></p>
<script>{HELPERS}
const form = document.forms[0], values = () => Object.fromEntries(new FormData(form));
const first = options => post("/save", values(), options).catch(failed);
const arrived = () => fetch("/arrived"), release = () => fetch("/release");
const xhr = (path, fields, timeout) => new Promise(end => {{
  const request = Object.assign(new XMLHttpRequest(), {{timeout: timeout || 0, onloadend: end}});
  request.open("POST", path);
  request.send(JSON.stringify(fields));
}});
const inWorker = (code, worker = new Worker("/worker.js")) => new Promise(end => {{
  worker.onmessage = end;
  worker.postMessage(code);
}});
const submit = target => {{ form.target = target; form.submit(); return sleep(300) }};
page.innerText = location.search;
save.onclick = async () => {{ SCRIPT; done.innerText = "00001" }};
</script>"""
WORKER = f"{HELPERS} onmessage = async ({{data}}) => {{ await eval(data).catch(failed); postMessage(0) }}"
HOLD = object()
DONE = {"check": {"#done": "{mrn}"}}


class App(Web):
    """Its first write gets `fate`, and every other succeeds."""

    def load(self, script, fate):
        self.requests.clear()
        self.page, self.fate = PAGE.replace("SCRIPT", script), fate
        self.arrived, self.released = threading.Event(), threading.Event()
        self.answer = self._answer

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def _answer(self, request):
        if request.method != "GET":
            if self.arrived.is_set():
                return Reply(status=204) if request.path == "/lines" else "Saved"
            self.arrived.set()
            return (self.released.wait(60) and "Saved") if self.fate is HOLD else self.fate
        if request.path == "/arrived":
            self.arrived.wait(60)
        if request.path == "/release":
            self.released.set()
        script = Reply(WORKER.encode(), headers={"Content-Type": "text/javascript"})
        return {"/": self.page, "/worker.js": script, "/lost": HANG_UP}.get(request.path, "")


@pytest.fixture(scope="module")
def app():
    with App() as server:
        yield server


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def save(app):
    sender = BrowserSender(access(url=app.url))
    params = {"mrn": "00001", "number": "R-1", "reason": 'a "bad" knée'}
    fill = {"[name=number]": "{number}", "[name=reason]": "{reason}"}

    async def click(script, fate="Saved", *, then=(), stays=True):
        app.load(script, fate)
        action = {
            "kind": "browser",
            "steps": [{"open": "/"}, {"fill": fill}, {"check": {"#mrn": "{mrn}"}}],
            "save": [{"click": "#save"}, *then, *[DONE] * stays],
        }
        return await send(sender, yaml.safe_dump({"params": dict.fromkeys(params, "text"), "action": action}), params)

    yield click
    await sender.aclose()


AGAIN = {
    "fetch": "await first()",
    "anything": "await post('/other', {unlike: 'the first'}, {method: 'PUT'}).catch(failed)",
    "xhr": "await xhr('/save', values())",
    "beacon": "navigator.sendBeacon('/save', new URLSearchParams(values())); await sleep(300)",
    "keepalive": "await first({keepalive: true})",
    "form in a frame": "await submit('inner')",
    "script of a frame": "await inner.fetch('/save', {method: 'POST'}).catch(failed)",
    "worker": "await inWorker(`post('/save', {})`)",
}


@pytest.mark.parametrize(
    ("way", "fate", "status"),
    [
        pytest.param("fetch", Reply("", 503), "failed", id="fetch after 503"),
        *(pytest.param(way, HANG_UP, "unanswered", id=way, marks=[slow] * (way != "fetch")) for way in AGAIN),
    ],
)
async def test_after_a_write_in_doubt_no_other_leaves(app, save, way, fate, status):
    report = await save(f"await first(); {AGAIN[way]}", fate)
    assert (len(app.writes), report.status) == (1, status)
    assert "not sent" in report.summary and "R-1" not in report.summary


@slow
@pytest.mark.parametrize("way", ["xhr", "beacon", "form in a frame", "worker"])
async def test_a_write_by_any_means_is_sent_and_its_lost_reply_counts(app, save, way):
    report = await save(f"{AGAIN[way]}; await arrived(); await post('/next', {{}}).catch(failed)", HANG_UP)
    assert ([write.path == "/next" for write in app.writes], report.status) == ([False], "unanswered")


@slow
@pytest.mark.parametrize(
    "again",
    [
        "form.submit()",
        "await submit('_blank')",
        "open('/blank').fetch('/save', {method: 'POST'}); await sleep(300)",
        """new SharedWorker(URL.createObjectURL(new Blob([`fetch('${origin}/save', {method: 'POST'})`])));
           await sleep(300)""",
        """document.body.append(Object.assign(document.createElement('iframe'), {sandbox: 'allow-scripts allow-forms',
           srcdoc: `<form method=post action=/save></form><img src onerror="document.forms[0].submit()">`}));
           await sleep(300)""",
    ],
    ids=["form", "form in a pop-up", "script of a pop-up", "shared worker", "sandboxed frame"],
)
async def test_nor_does_one_leave_by_way_of_another_document(app, save, again):
    await save(f"await first(); {again}", HANG_UP, stays=again != "form.submit()")
    assert len(app.writes) == 1


@slow
@pytest.mark.parametrize(
    "fate",
    [
        Reply("", 307, {"Location": "/save"}),
        Reply("", 308, {"Location": "/other"}),
        Reply("", 303, {"Location": "/lost"}),
        Reply("", 408),
        Reply(b"not gzip", headers={"Content-Encoding": "gzip"}),
    ],
    ids=["307", "308", "303 to a lost page", "408", "broken body"],
)
async def test_a_reply_that_leads_nowhere_leaves_the_write_in_doubt(app, save, fate):
    await save(f"await first(); {AGAIN['anything']}", fate)
    assert len(app.writes) == 1


async def test_a_form_whose_reused_connection_drops_is_not_sent_again(app, save):
    """Left alone, Chromium takes that for a stale connection, and tries a new one."""
    report = await save("await fetch('/blank'); form.submit()", HANG_UP, stays=False)
    assert (len(app.writes), report.status) == (1, "unanswered")


@slow
@pytest.mark.parametrize(("query", "sent"), [("values()", 1), ("{page: 2}", 2)], ids=["may be a save", "is a read"])
async def test_a_lost_get_is_sent_again_only_if_it_carries_no_typed_value(app, save, query, sent):
    get = f"await fetch('/lost?' + new URLSearchParams({{...{query}, _: Date.now()}})).catch(failed)"
    await save(f"{get}; {get}")
    assert [request.path for request in app.requests].count("/lost") == sent


def while_held(again, sent="first()"):
    return f"""const one = {sent}; await arrived(); await sleep(200);
        const two = {again}; await sleep(200); await release(); await two"""


UNLIKE = "post('/other', {unlike: 'the first'}).catch(failed)"
IMPATIENT = {
    "same request": while_held("first()"),
    "new nonce": while_held(
        "post('/save', {...values(), n: crypto.randomUUID()}).catch(failed)",
        "post('/save', {...values(), n: crypto.randomUUID()})",
    ),
    "counter": while_held("post('/save?n=2', values()).catch(failed)", "post('/save?n=1', values())"),
    "spare address": while_held("post('/spare', values()).catch(failed)"),
    "form": while_held("submit('inner')"),
    "beacon": while_held("navigator.sendBeacon('/save', new URLSearchParams(values()))"),
    "abort": "const stop = new AbortController();"
    + while_held(f"(stop.abort(), {UNLIKE})", "first({signal: stop.signal})"),
    "abort in a worker": "const worker = new Worker('/worker.js');"
    + while_held(
        f"inWorker(`self.stop.abort(), {UNLIKE}`, worker)",
        "inWorker(`post('/save', {}, {signal: (self.stop = new AbortController()).signal})`, worker)",
    ),
    "xhr timeout": f"await xhr('/save', values(), 1000); await arrived(); await release(); await {UNLIKE}",
    "form sent twice": while_held("submit('inner')", "submit('inner')"),
    "after the late reply": """const stamped = () => post('/save?t=' + Date.now(), {...values(), at: new Date()});
        const one = stamped(); await arrived(); await release(); await one; await sleep(10);
        await stamped().catch(failed)""",
}


@pytest.mark.parametrize(
    "way", [way if way in ("new nonce", "abort") else pytest.param(way, marks=slow) for way in IMPATIENT]
)
async def test_a_page_that_tires_of_waiting_saves_once(app, save, way):
    report = await save(IMPATIENT[way], HOLD)
    assert len(app.writes) == 1
    assert report.status != "replied"


HONEST = {
    "in turn": "for (const path of ['/check', '/save', '/sign']) await post(path, values())",
    "at once": "await Promise.all(['/a', '/b', '/c'].map(path => post(path, {path, ...values()})))",
    "lines in turn": "for (const line of [1, 2, 3]) await post('/lines', {line, ...values()})",
    "fields at once": "await Promise.all([...Object.entries(values()), []].map(field => post('/field', field)))",
    "a read by POST around it": "for (const body of [{get: 1}, values(), {get: 1}]) await post('/rpc', body)",
    "beacon, fetch and form": "navigator.sendBeacon('/seen', 'x'); post('/draft', {}); await submit('inner')",
}


@pytest.mark.parametrize("way", [way if way == "at once" else pytest.param(way, marks=slow) for way in HONEST])
async def test_a_save_in_three_different_requests_works(app, save, way):
    report = await save(HONEST[way])
    assert (len(app.writes), report.status) == (3, "replied")


@slow
async def test_a_different_write_waits_for_a_slow_one_and_is_then_sent(app, save):
    report = await save(while_held(UNLIKE), HOLD)
    assert (report.status, [request.path for request in app.requests][-2:]) == ("replied", ["/release", "/other"])


@slow
async def test_a_write_that_was_turned_away_for_its_login_may_be_sent_again(app, save):
    await save("await first(); await post('/token', {}); await first()", Reply("", 401))
    assert [write.path for write in app.writes] == ["/save", "/token", "/save"]


@slow
@pytest.mark.parametrize("farewell", ["navigator.sendBeacon('/left')", "post('/left', {}, {keepalive: true})"])
async def test_a_page_that_reports_its_leaving_does_not_stop_the_next_pages_save(app, save, farewell):
    script = f"""if (location.search) await first();
        else {{ onpagehide = () => {farewell}; location.search = "?next"; return }}"""
    await save(script, then=[{"check": {"#page": "?next"}}, {"click": "#save"}])
    assert "/save" in [write.path for write in app.writes]


@slow
async def test_each_click_may_send_the_same_form(app, save):
    report = await save("done.innerText = ''; await first()", then=[DONE, {"click": "#save"}])
    assert (len(app.writes), report.status) == (2, "replied")
