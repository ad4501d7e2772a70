"""What a monitor may do on NATS, as parts of a server's configuration.

Monitors get an account of their own. Inside the log's account, permissions alone would not hold them:
a request can name any subject for its reply, and so fill a slot.
"""

from typing import Any

NOTICES_STREAM = "HANDFAST_NOTICES"
NOTICE_SUBJECTS = "handfast.notices.>"

# Acks and flow control name the stream first or, with the server's `js_ack_fc_v2`, after a domain and an account.
# Each form has its own length, so that none of these also matches another stream's subject in the other form.
_ACKS = (
    f"$JS.ACK.{NOTICES_STREAM}.*.*.*.*.*.*",
    f"$JS.ACK.*.*.{NOTICES_STREAM}.*.*.*.*.*.>",
    f"$JS.FC.{NOTICES_STREAM}.*.*",
    f"$JS.FC.*.*.{NOTICES_STREAM}.*.*",
)
# The whole API crosses, or the server itself answers "JetStream not enabled". Permissions narrow it.
_SERVICES = ("$JS.API.>", *_ACKS)


def exports_to_monitors(monitors: str) -> list[dict[str, Any]]:
    """The `exports` of the log's account, for the account named `monitors`."""
    services = [{"service": subject, "response_type": "stream"} for subject in _SERVICES]
    return [export | {"accounts": [monitors]} for export in [{"stream": NOTICE_SUBJECTS}, *services]]


def monitor_imports(account: str) -> list[dict[str, Any]]:
    """The `imports` of the monitors' account, from the log's. It must not have JetStream of its own."""
    services = [{"service": {"account": account, "subject": subject}} for subject in _SERVICES]
    return [{"stream": {"account": account, "subject": NOTICE_SUBJECTS}}, *services]


def monitor_permissions() -> dict[str, Any]:
    """Every user of the monitors' account must have these."""
    consumer = [
        f"$JS.API.CONSUMER.CREATE.{NOTICES_STREAM}.>",
        f"$JS.API.CONSUMER.DURABLE.CREATE.{NOTICES_STREAM}.*",
        f"$JS.API.CONSUMER.INFO.{NOTICES_STREAM}.*",
        f"$JS.API.CONSUMER.MSG.NEXT.{NOTICES_STREAM}.*",
    ]
    return {"publish": {"allow": [*consumer, *_ACKS]}, "subscribe": {"allow": [NOTICE_SUBJECTS, "_INBOX.>"]}}
