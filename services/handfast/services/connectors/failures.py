"""Which failures can pass, so that a step with `patience` waits. What is not known to be one of them is final."""

import errno
import ssl
from collections.abc import Iterator
from http import HTTPStatus

from handfast.contracts.refusal import Refusal, Transient

_TLS_LINK_LOST = (
    ssl.SSLEOFError,
    ssl.SSLSyscallError,
    ssl.SSLWantReadError,
    ssl.SSLWantWriteError,
    ssl.SSLZeroReturnError,
)
_OF_THE_MOMENT = {
    *(errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETXTBSY),  # This machine is short.
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EIO, errno.ENETDOWN, errno.ENETUNREACH),  # A share is away.
    *(errno.ENOTCONN, errno.ESTALE, errno.ETIMEDOUT),
}


class NoReply(Exception):
    """An HTTP request got no whole reply. Messages in the log give only the name of the class."""


class ConnectError(NoReply): ...


class CertificateExpired(ConnectError):
    """The system's own."""


class Disconnected(NoReply): ...


class ProtocolError(NoReply): ...


class DecodingError(NoReply): ...


class ProxyError(NoReply):
    def __init__(self, status: int) -> None:
        super().__init__(f"The proxy answered HTTP {status}, and opened no tunnel.")
        self.status = status


NO_REPLY = (NoReply, OSError)


class LoginRejected(Refusal):
    """A system turned a user and password away. Sending them again and again could lock the account."""

    def at(self, place: object) -> "LoginRejected":
        return login_rejected(super().at(place))


def login_rejected(refusal: Refusal) -> LoginRejected:
    return LoginRejected(refusal.code, refusal.cause, refusal.remedy)


def passing(refusal: Refusal, retry_after: float = 0) -> Transient:
    return Transient(refusal.code, refusal.cause, refusal.remedy, retry_after)


def classified(refusal: Refusal, error: BaseException) -> Refusal:
    """The refusal, as one that can pass if the error behind it can."""
    return passing(refusal) if error_can_pass(error) else refusal


def is_unavailable(refusal: Refusal) -> bool:
    """Whether the fault lies with the system as a whole, and not with one request."""
    return isinstance(refusal, Transient) or f"({CertificateExpired.__name__})" in refusal.cause


def status_can_pass(status: int) -> bool:
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or 500 <= status < 600


def error_can_pass(error: BaseException) -> bool:
    if is_tls_rejection(error):
        return False
    match error:
        case ProxyError():
            return status_can_pass(error.status)
        case ConnectError() | Disconnected() | ConnectionError() | TimeoutError() | ssl.SSLError():
            return True
        case OSError():
            return error.errno in _OF_THE_MOMENT
    return isinstance(error, Transient)


def is_tls_rejection(error: BaseException) -> bool:
    """Whether either side refused the other's certificate or protocol. A link that drops in a handshake is not that."""
    return any(
        isinstance(each, ssl.SSLError) and not isinstance(each, _TLS_LINK_LOST) and "UNEXPECTED_EOF" not in str(each)
        for each in _chain(error)
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
