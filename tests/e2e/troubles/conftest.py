import pytest

from handfast.events.views import troubles
from handfast.services.lookout import herald, lookout
from handfast.services.nats import presence, room
from handfast.services.receipt import notifier
from handfast.services.runtime import writes


@pytest.fixture
def quickly(monkeypatch):
    """Services in this process look, beat and lose patience several times as fast."""
    monkeypatch.setattr(presence, "BEAT_S", 0.5)
    monkeypatch.setattr(presence, "GONE_AFTER_S", 3)
    monkeypatch.setattr(lookout, "LOOK_EVERY_S", 0.2)
    monkeypatch.setattr(herald, "OVER_AFTER_S", 1)
    monkeypatch.setattr(room, "MEASURED_EVERY_S", 0.2)
    monkeypatch.setattr(notifier, "HEARTBEAT_EVERY_S", 0.5)
    monkeypatch.setattr(writes, "_STALLED_AFTER_S", 1)
    for code, kind in troubles.KINDS.items():
        monkeypatch.setitem(troubles.KINDS, code, kind._replace(notice_after_s=kind.notice_after_s / 10))
