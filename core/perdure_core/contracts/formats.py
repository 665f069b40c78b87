"""Types that JSON writes as text."""

from __future__ import annotations

import base64
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from perdure_core.ir.allowlist import native


class Format(NamedTuple):
    name: str
    #: The class's top-level package and name, so that recognising it imports nothing.
    home: tuple[str, str]
    parse: Callable[[Any], Any]
    example: str
    json_types: tuple[str, ...] = ("string",)


def _decimal(given: Any) -> Decimal:
    number = Decimal(getattr(given, "digits", None) or str(given))
    if not number.is_finite():
        raise ValueError
    return number


def _duration(given: Any) -> timedelta:
    return msgspec.convert(given, timedelta) if isinstance(given, str) else timedelta(seconds=given)


def _made_by(name: str) -> Callable[[Any], Any]:
    return lambda text: native(name)(text)


_EITHER = ("string", "number")
FORMATS = {
    entry.name: entry
    for entry in (
        Format("decimal", ("decimal", "Decimal"), _decimal, '"19.90"', _EITHER),
        Format(
            "date-time", ("datetime", "datetime"), datetime.fromisoformat, '"2030-01-31T09:00Z"'
        ),
        Format("date", ("datetime", "date"), date.fromisoformat, '"2030-01-31"'),
        Format("time", ("datetime", "time"), time.fromisoformat, '"09:00"'),
        Format("duration", ("datetime", "timedelta"), _duration, '"PT90S" or 90', _EITHER),
        Format("uuid", ("uuid", "UUID"), _made_by("uuid.UUID"), "32 hex digits"),
        Format(
            "base64", ("builtins", "bytes"), lambda t: base64.b64decode(t, validate=True), "base64"
        ),
        Format("fraction", ("fractions", "Fraction"), _made_by("fractions.Fraction"), '"1/3"'),
        Format("zone", ("zoneinfo", "ZoneInfo"), _made_by("zoneinfo.ZoneInfo"), '"Europe/Paris"'),
        Format("path", ("pathlib", "PurePath"), Path, '"data/in.csv"'),
        Format("regex", ("re", "Pattern"), _made_by("re.compile"), '"[a-z]+"'),
        Format(
            "ipv4", ("ipaddress", "IPv4Address"), _made_by("ipaddress.IPv4Address"), '"192.0.2.1"'
        ),
        Format("ipv6", ("ipaddress", "IPv6Address"), _made_by("ipaddress.IPv6Address"), '"::1"'),
        Format("password", ("pydantic", "SecretStr"), _made_by("pydantic.SecretStr"), "text"),
    )
}
_BY_HOME = {entry.home: entry for entry in FORMATS.values()}


def format_of(cls: type) -> Format | None:
    for base in cls.__mro__:
        if found := _BY_HOME.get((base.__module__.partition(".")[0], base.__name__)):
            return found
    return None
