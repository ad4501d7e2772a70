"""Dates and times as systems spell them. Where a spelling leaves the instant open, nothing is confirmed."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from handfast.contracts.values.typed import EXACT, Moment, Value, iso_moment, number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMED = ("iso", "microsoft", "unix", "unix_ms")
_MICROSOFT = re.compile(r"\\?/Date\((?P<ms>-?[0-9]{1,15})(?P<offset>[-+][0-9]{4})?\)\\?/")
_DIRECTIVE = re.compile(r"%(.?)", re.DOTALL)
_TOUCHING = re.compile(r"(?:%[YmdHIMS]){2,}")
# One of each part, from the year down with none left out. `%y` would make 1926 and 2026 one year.
_WHOLE = re.compile(r"Y[mbB]d[aA]?((H|Ip)(M(Sf?)?)?z?)?")
_LARGEST_FIRST = "YmbBdaAHIpMSfz"


def checked_format(format: str) -> str:
    parts = sorted(_DIRECTIVE.findall(format), key=_LARGEST_FIRST.find)
    if format not in _NAMED and not (all(parts) and _WHOLE.fullmatch("".join(parts))):
        raise ValueError(
            f'it should be one of {", ".join(_NAMED)}, or a pattern such as "%d/%m/%Y" or "%Y%m%d %H:%M:%S", '
            "with the year in four digits, the month and the day"
        )
    return format


def zone_named(name: str) -> tzinfo:
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        if name != "localtime":  # It would differ from one verifier to the next.
            return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise ValueError("it should be UTC, an offset such as +05:30, or a zone that this machine knows, as Europe/Berlin")


def same_time(expected: Value, held: str, format: str, zone: tzinfo | None) -> bool | None:
    """Whether a record's text is the expected date or instant. None when that cannot be told."""
    try:
        found = _parsed(held, format)
        if isinstance(found, Moment) and found.clock.tzinfo and zone:
            found = Moment(found.clock.astimezone(zone), found.fraction)
        if expected.type == "date":
            day = _day(found) if isinstance(found, Moment) else found
            return None if day is None else day == date.fromisoformat(expected.text)
        wanted = iso_moment(expected.text)
        return _same_instant(wanted, found, zone) if wanted and isinstance(found, Moment) else None
    except (ValueError, OverflowError):
        return None


def _day(found: Moment) -> date | None:
    """Systems keep a date as its midnight. Any other time hints at another zone, and so perhaps another day."""
    return found.clock.date() if found.clock.time() == time.min and not found.fraction else None


def _same_instant(wanted: Moment, found: Moment, zone: tzinfo | None) -> bool | None:
    if found.clock.tzinfo:
        readings = [found.clock]
    elif zone:  # When clocks go back, one time of day is two instants.
        readings = [found.clock.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    else:
        return None
    instants = {Moment(clock.astimezone(UTC), found.fraction) for clock in readings}
    if wanted not in instants:
        return False
    return True if len(instants) == 1 else None


def _parsed(text: str, format: str) -> date | Moment | None:
    match format:
        case "iso":
            return date.fromisoformat(text) if Value.parse("date", text) else iso_moment(text)
        case "microsoft":  # The count is in UTC. The offset only says where the writer was.
            found = _MICROSOFT.fullmatch(text)
            return found and _since_epoch(Decimal(found["ms"]).scaleb(-3), zone_named(found["offset"] or "UTC"))
        case "unix" | "unix_ms":
            count = number(text)
            return None if count is None else _since_epoch(count.scaleb(-3 if format == "unix_ms" else 0, EXACT), UTC)
    clock = datetime.strptime(text, format)  # noqa: DTZ007
    # `strptime` lets a leading zero be missing, so it would guess at 2026111.
    if any(clock.strftime(touching) not in text for touching in _TOUCHING.findall(format)):
        return None
    if "%H" not in format and "%I" not in format:
        return clock.date()
    return Moment(clock.replace(microsecond=0), Decimal(clock.microsecond).scaleb(-6))


def _since_epoch(seconds: Decimal, zone: tzinfo) -> Moment:
    whole = int(seconds.to_integral_value("ROUND_FLOOR"))
    return Moment((_EPOCH + timedelta(seconds=whole)).astimezone(zone), EXACT.subtract(seconds, whole))
