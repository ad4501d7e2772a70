"""Which failures can pass, so that a step with `patience` waits. What is not known to be one of them is final."""

import errno
import ssl
from collections.abc import Iterator

import httpx

from handfast.contracts.refusal import Refusal, Transient

_TLS_LINK_LOST = (
    ssl.SSLEOFError,
    ssl.SSLSyscallError,
    ssl.SSLWantReadError,
    ssl.SSLWantWriteError,
    ssl.SSLZeroReturnError,
)
# httpx has one class for a server that hangs up and for one that does not speak HTTP.
_HUNG_UP = ("Server disconnected", "peer closed connection", "peer unexpectedly closed")
_OF_THE_MOMENT = {
    *(errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETXTBSY),  # This machine is short.
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EIO, errno.ENETDOWN, errno.ENETUNREACH),  # A share is away.
    *(errno.ENOTCONN, errno.ESTALE, errno.ETIMEDOUT),
}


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


def status_can_pass(status: int) -> bool:
    return status in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS) or httpx.codes.is_server_error(status)


def error_can_pass(error: BaseException) -> bool:
    if is_tls_rejection(error):
        return False
    match error:
        case httpx.ProxyError():  # Its message starts with the status that the proxy gave to CONNECT.
            return str(error)[:3].isdecimal() and status_can_pass(int(str(error)[:3]))
        case httpx.RemoteProtocolError():
            return str(error).startswith(_HUNG_UP)
        case httpx.NetworkError() | httpx.TimeoutException() | ConnectionError() | TimeoutError() | ssl.SSLError():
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
