"""The spellings of bytes, digests and names that documents share."""

import base64
import hashlib
import json
from typing import Annotated, Any

import rfc8785
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints


class Model(BaseModel):
    """A document: immutable, and intolerant of fields that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def added(default: Any, **options: Any) -> Any:
    """A field that a stored format gained. It is left out at its default, so older documents keep their digests."""
    return Field(default, exclude_if=lambda value: value == default, **options)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of(document: Any) -> str:
    """Our own digests of parsed JSON: SHA-256 of its RFC 8785 form."""
    return sha256(rfc8785.dumps(document))


def openadapt_json(document: Any, *, ascii_only: bool) -> bytes:
    """OpenAdapt's canonical JSON. It sorts keys by code point, which RFC 8785 does not."""
    return json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=ascii_only).encode()


def as_text(text: object, keep: str = "") -> str:
    """Text in which a control character is shown, not obeyed, unless it is one to `keep`."""
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in str(text))


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def unb64(text: str) -> bytes:
    """Decode only the one spelling that `b64` writes, so that equal bytes have equal text."""
    data = base64.b64decode(text, validate=True)
    if b64(data) != text:
        raise ValueError("it is not canonical base64")
    return data


def _holding(size: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(unb64(text)) != size:
            raise ValueError(f"it must be the base64 of {size} bytes")
        return text

    return AfterValidator(check)


NAME = r"[A-Za-z][A-Za-z0-9_-]{0,127}"
POSITION = r"[1-9][0-9]{0,3}"

Hex = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Uuid = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]
ParamName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$")]
StepName = Annotated[str, StringConstraints(pattern=f"^{NAME}(:{POSITION})?$")]  # A child, or one item of its list.
# A parameter's, a fact's, a file's or an item's name. A checker's input is `verify_<child>_<output>`.
ValueName = Annotated[str, StringConstraints(pattern=f"^[A-Za-z_][A-Za-z0-9_-]{{0,271}}(:{POSITION})?$")]
PublicKey = Annotated[str, _holding(32)]
Signature = Annotated[str, _holding(64)]
