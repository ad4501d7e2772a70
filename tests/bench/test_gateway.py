"""The hard day's figures mean something only if its trouble is real."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.bench.compare.hard_day import gateway
from tests.support.deployment import eventually
from tests.support.web import Reply, Web


@pytest.fixture
def app():
    with Web(lambda request: Reply({}, 201 if request.method == "POST" else 200)) as web:
        yield web


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def test_nothing_reaches_the_app_during_an_outage(app, client):
    with gateway.Gateway(app.url, seed=None) as front:
        assert client.get(front.url).status_code == 200
        with front.refusing_connections(), pytest.raises(httpx.ConnectError):
            client.get(front.url)
        with front.unavailable() as arrivals:
            assert client.post(front.url, json={"title": "a"}).status_code == 503
        assert (len(app.requests), len(arrivals), front.fates) == (1, 1, {"a": ["answered 503"]})
        assert client.get(front.url).status_code == 200


def test_the_same_saves_get_no_good_reply_each_time_and_are_stored_all_the_same(app, client, monkeypatch):
    for name, value in {
        "LOST_REPLIES": 0.2,
        "SLOW_COMMITS": 0.2,
        "MEAN_FURTHER_S": 0.01,
        "GIVES_UP_AFTER_S": 0,
    }.items():
        monkeypatch.setattr(gateway, name, value)

    def replies():
        def save(title):
            try:
                return client.post(front.url, json={"title": title}).status_code
            except httpx.RemoteProtocolError:
                return None

        with gateway.Gateway(app.url, seed=1) as front, ThreadPoolExecutor(4) as pool:
            statuses = list(pool.map(save, "abcdefghijklmnopqrst"))
            eventually(lambda: len(front.stored) == 20)
        return statuses

    assert set(first := replies()) == {201, 504, None}
    assert replies() == first
    assert len(app.requests) == 40
