"""Looks a deployment over from one host. It appends nothing and saves nothing."""

from collections.abc import Iterable

from handfast.operations.deployment.doctor.checks import Check
from handfast.operations.session import Client, Session, StrPath

__all__ = ["Check", "diagnose"]


async def diagnose(session: Session, parents: Iterable[StrPath] = ()) -> list[Check]:
    """Check the server, the clock, this host's keys and reads, and the admissions of `parents`.

    With no `parents`, it takes the latest version of each that the log holds.
    """
    from handfast.operations.deployment.doctor.diagnosis import every_check  # It imports every driver.

    return await every_check(Client.of(session), parents)
