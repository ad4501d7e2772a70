"""The spellings of bytes, digests and names that documents share."""

import binascii
import hashlib
import json
import re
from datetime import datetime
from typing import Annotated, Any

import rfc8785
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

# The letters and marks of scripts that use joiners: Arabic, Devanagari to Sinhala, and their neighbours.
_JOINING = r"(?:(?!\d)[\u0620-\u07ff\u0860-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17d3\u1820-\u18aa\ufb50-\ufdff])"
_EMOJI = r"[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55\u3030\u303d\U0001f000-\U0001faff]"
_HAN_OR_KANA = r"[\u3005\u3041-\u30ff\u3297\u3299\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
_FLAGS = ("".join(chr(0xE0000 + ord(letter)) for letter in f"gb{part}\x7f") for part in ("eng", "sct", "wls"))
_NEEDED = (  # Compiled when it is first used, which most commands never do.
    rf"(?<={_JOINING})[\u200c\u200d](?![\u200c\u200d\da-zA-Z])"
    rf"|(?<={_EMOJI})(?:[\ufe0e\ufe0f]?\u200d(?={_EMOJI})|[\ufe0e\ufe0f])|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    rf"|(?<=\U0001f3f4)(?:{'|'.join(_FLAGS)})|[\U0001f300-\U0001faff]"  # Some are newer than Python's tables.
    rf"|(?<={_HAN_OR_KANA})(?:[\ufe00-\ufe0f\U000e0100-\U000e01ef]|\u3000(?={_HAN_OR_KANA}))"
    r"|(?<=[\u1820-\u18aa])[\u180b-\u180f]"
)
# Python calls these printable, and they show nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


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
    """Text in which a character that could disguise it is spelled out, unless it is one to `keep`.

    Joiners and the like stay where a script or an emoji needs them, so that a name reads as it was typed.
    """
    text = str(text)
    if text.isascii() and text.isprintable():
        return text
    needed = {index for match in re.finditer(_NEEDED, text) for index in range(*match.span())}
    return "".join(
        char
        if index in needed or char in keep or (char.isprintable() and not _BLANK.match(char))
        else ascii(char)[1:-1]
        for index, char in enumerate(text)
    )


def b64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def unb64(text: str) -> bytes:
    """Decode only the one spelling that `b64` writes, so that equal bytes have equal text."""
    data = binascii.a2b_base64(text, strict_mode=True)
    if b64(data) != text:
        raise ValueError("it is not canonical base64")
    return data


def _holding(size: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(unb64(text)) != size:
            raise ValueError(f"it must be the base64 of {size} bytes")
        return text

    return AfterValidator(check)


def _in_every_zone(moment: datetime) -> datetime:
    if not 2 <= moment.year <= 9998:
        raise ValueError("it is too near an end of the calendar")
    return moment


NAME = r"[A-Za-z][A-Za-z0-9_-]{0,127}"
PARAM_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
POSITION = r"[1-9][0-9]{0,3}"

Hex = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Uuid = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
Name = Annotated[str, StringConstraints(pattern=f"^{NAME}$")]
ParamName = Annotated[str, StringConstraints(pattern=f"^{PARAM_NAME}$")]
StepName = Annotated[str, StringConstraints(pattern=f"^{NAME}(:{POSITION})?$")]  # A child, or one item of its list.
# A parameter's, a fact's, a file's or an item's name. A checker's input is `verify_<child>_<output>`.
ValueName = Annotated[str, StringConstraints(pattern=f"^[A-Za-z_][A-Za-z0-9_-]{{0,271}}(:{POSITION})?$")]
Label = Annotated[str, StringConstraints(min_length=1, max_length=80)]  # What people call a step or a value.
Instant = Annotated[AwareDatetime, AfterValidator(_in_every_zone)]  # A time that any host can show.
PublicKey = Annotated[str, _holding(32)]
Signature = Annotated[str, _holding(64)]
