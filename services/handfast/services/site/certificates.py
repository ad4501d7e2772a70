"""When the certificates that a host depends on expire."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AwareDatetime

from handfast.contracts.encoding import Model
from handfast.contracts.refusal import Refusal
from handfast.events.views.troubles import Trouble
from handfast.services.site.access import Tls
from handfast.services.site.config import Settings
from handfast.services.site.files import read_bytes

WARNED_WITHIN = timedelta(days=30)
_HAS_EXPIRED = 10  # OpenSSL's X509_V_ERR_CERT_HAS_EXPIRED.


class Certificate(Model):
    name: str  # Its common name, which `topology` takes from its host.
    place: str
    expires_at: AwareDatetime

    def trouble(self, now: datetime) -> Trouble | None:
        if self.expires_at - now > WARNED_WITHIN:
            return None
        code, verb = ("expired", "expired") if self.expires_at <= now else ("expiring", "expires")
        when = f"{self.expires_at:%Y-%m-%d at %H:%M %Z}"
        cause = f"The certificate of {self.name} ({self.place}) {verb} on {when}."
        return Trouble(code=f"certificate.{code}", about=self.name, cause=cause)


def certificates_in(data: bytes, place: str, *, der: bool = False) -> list[Certificate]:
    from cryptography import x509  # It is slow to import, and only hosts with TLS need it.

    found = [x509.load_der_x509_certificate(data)] if der else x509.load_pem_x509_certificates(data)
    names = (one.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME) for one in found)
    return [
        Certificate(name=str(named[0].value) if named else place, place=place, expires_at=one.not_valid_after_utc)
        for one, named in zip(found, names, strict=True)
    ]


def certificates_of(tls: Tls | None) -> Iterator[Certificate]:
    """A chain ends with its first certificate to expire, and a file of authorities with its last."""
    for path, pick in ((tls.cert, min), (tls.ca, max)) if tls else ():
        with suppress(Refusal, ValueError):  # Whatever uses the file says what is wrong with it.
            if isinstance(path, Path):
                yield pick(certificates_in(read_bytes(path), str(path)), key=lambda one: one.expires_at)


def certificates_here(settings: Settings) -> list[Certificate]:
    sides = (side for system in settings.systems.values() for side in (system.act, system.read) if side)
    used = [settings.tls, *(side.tls for side in sides if isinstance(side.tls, Tls))]
    return list(dict.fromkeys(certificate for tls in used for certificate in certificates_of(tls)))


def note_peers(context: ssl.SSLContext, note: Callable[[bytes], None]) -> None:
    """Have the context pass on the certificate, in DER, of each server that it accepts."""

    class Noting(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            note(self.getpeercert(binary_form=True) or b"")

    context.sslobject_class = Noting


def is_expiry(error: BaseException | None) -> bool:
    """Whether the other side showed a certificate that has expired."""
    return isinstance(error, ssl.SSLCertVerificationError) and error.verify_code == _HAS_EXPIRED
