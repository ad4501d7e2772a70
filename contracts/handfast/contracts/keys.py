"""Ed25519 keys, and DSSE signatures made with them."""

import hmac
from functools import cached_property, lru_cache

from nacl import public, signing
from nacl.exceptions import BadSignatureError

from handfast.contracts.encoding import b64, sha256, unb64


def derive(secret: bytes, *labels: str) -> bytes:
    """A secret for one purpose: HMAC-SHA-256 of the NUL-joined labels."""
    return hmac.digest(secret, "\0".join(labels).encode(), "sha256")


@lru_cache(maxsize=256)
def key_id(public_key: str, prefix: str = "hf") -> str:
    return f"{prefix}-ed25519-{sha256(unb64(public_key))[:16]}"


def dsse_message(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding, which keeps a signature from serving as another kind."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def is_signed(public_key: str, message: bytes, signature: str) -> bool:
    try:
        signing.VerifyKey(unb64(public_key)).verify(message, unb64(signature))
    except (BadSignatureError, ValueError):
        return False
    return True


is_signed_cached = lru_cache(maxsize=256)(is_signed)  # For an admission, which is verified each time a step starts.


class PrivateKey:
    """One role's key. It signs with Ed25519, and opens sealed boxes with an X25519 key derived from it."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed
        self._signer = signing.SigningKey(seed)
        self.public_key = b64(bytes(self._signer.verify_key))
        self.id = key_id(self.public_key)

    @classmethod
    def generate(cls) -> "PrivateKey":
        return cls(bytes(signing.SigningKey.generate()))

    @classmethod
    def from_pem(cls, pem: bytes) -> "PrivateKey":
        """Raises `ValueError` for anything but an unencrypted Ed25519 key."""
        from cryptography.exceptions import UnsupportedAlgorithm  # Slow to import, and only key files need it.
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        try:
            key = serialization.load_pem_private_key(pem, password=None)
        except (TypeError, UnsupportedAlgorithm) as error:
            raise ValueError("encrypted, or of an unknown kind") from error
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError("not an Ed25519 key")
        return cls(key.private_bytes_raw())

    def to_pem(self) -> bytes:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return Ed25519PrivateKey.from_private_bytes(self._seed).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def sign(self, message: bytes) -> str:
        return b64(self._signer.sign(message).signature)

    def secret_for(self, purpose: str) -> bytes:
        return derive(self._seed, purpose)

    @cached_property
    def _opener(self) -> public.PrivateKey:
        return public.PrivateKey(self.secret_for("encryption"))

    @property
    def encryption_key(self) -> str:
        return b64(bytes(self._opener.public_key))

    def unseal(self, box: str) -> bytes:
        return public.SealedBox(self._opener).decrypt(unb64(box))


def seal_to(encryption_key: str, secret: bytes) -> str:
    return b64(public.SealedBox(public.PublicKey(unb64(encryption_key))).encrypt(secret))
