"""A private certificate authority, whose only job is the links between a topology's hosts."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFETIME = timedelta(days=3650)
HOST_LIFETIME = timedelta(days=825)
RENEW_WITHIN = timedelta(days=90)

_USES = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def parse(cls, pem: bytes) -> Self:
        key = serialization.load_pem_private_key(pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("not an elliptic-curve key")
        return cls(x509.load_pem_x509_certificate(pem), key)

    @classmethod
    def authority(cls, now: datetime) -> Self:
        key, name = ec.generate_private_key(ec.SECP256R1()), _named("Handfast authority")
        draft = _draft(name, key, now, AUTHORITY_LIFETIME, authority=True).issuer_name(name)
        return cls(draft.sign(key, hashes.SHA256()), key)

    def issue(self, name: str, addresses: Sequence[str], now: datetime) -> "Identity":
        """A host's identity. Only one with addresses can serve, and only at those."""
        key = ec.generate_private_key(ec.SECP256R1())
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if addresses else [])]
        draft = (
            _draft(_named(name), key, now, HOST_LIFETIME, authority=False)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        if addresses:
            draft = draft.add_extension(x509.SubjectAlternativeName(map(_general_name, addresses)), critical=False)
        return Identity(draft.sign(self.key, hashes.SHA256()), key)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def still_serves(self, addresses: Sequence[str], now: datetime) -> bool:
        extensions = (extension.value for extension in self.certificate.extensions)
        named = [name for value in extensions if isinstance(value, x509.SubjectAlternativeName) for name in value]
        fresh = self.certificate.not_valid_after_utc - now > RENEW_WITHIN
        return fresh and named == list(map(_general_name, addresses))


def _draft(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta, *, authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
        **dict.fromkeys(_USES, False),
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # Another host's clock may be behind.
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _general_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)
