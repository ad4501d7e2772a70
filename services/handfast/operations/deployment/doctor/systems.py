"""Checks that the verifier can read each system, by taking its bundles' own reads with made-up values."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from handfast.contracts.capability.definition import Capability
from handfast.contracts.refusal import Refusal, Transient
from handfast.contracts.templates.text import Bindings
from handfast.contracts.values.params import Bound, Param
from handfast.contracts.values.typed import Value
from handfast.operations.deployment.doctor.checks import Check, failed, ok, refused, unknown
from handfast.services.connectors.database import Database
from handfast.services.connectors.failures import NO_REPLY, error_can_pass
from handfast.services.connectors.http import Endpoint
from handfast.services.sandbox.steps import ARCHIVE_FILE
from handfast.services.site.access import Access
from handfast.services.site.bundles import CAPABILITY_FILE, Bundle
from handfast.services.site.database_url import SQLITE
from handfast.services.verifier.reads import Reads

_MADE_UP = {"boolean": "false", "date": "1970-01-01", "datetime": "1970-01-01T00:00:00Z"}
_DISLIKES_THE_VALUE = re.compile(r"HTTP (400|404|410|422)|DataError|InvalidTextRepresentation")
_NO_BUNDLE = "List its `bundles` in deploy.yaml, or name a parent's folder, and its own reads are tried."


async def read_check(system: str, access: Access, bundles: Iterable[Path]) -> Check:
    name, taken, doubt = f"read {system}", 0, None
    try:
        async with aclosing(Reads({system: access})) as reads:
            for folder in filter(_may_read, bundles):
                capability = Bundle.read(folder).on(system, read=access.records).capability
                for read in capability.reads:
                    try:
                        await reads.take(capability, [read], _sample_bindings(capability, read))
                        taken += 1
                    except Refusal as refusal:
                        if not (refusal.code.startswith("template.") or _DISLIKES_THE_VALUE.search(refusal.cause)):
                            remedy = _correct(access, is_down=isinstance(refusal, Transient))
                            return failed(name, f"{capability.name}: {refusal.cause} [{refusal.code}]", remedy)
                        doubt = f"{capability.name}: {refusal.cause} That may be only because its values were made up."
        if doubt:
            return unknown(name, doubt)
        return (
            ok(name, f"Each of its bundles' reads works ({taken} tried).")
            if taken
            else await _try_connecting(name, access)
        )
    except Refusal as refusal:
        return refused(name, refusal)


def _correct(access: Access, *, is_down: bool = False) -> str:
    """It says where the read went, which the log's own causes never do."""
    places = [access.url] if access.url else []
    if access.database and access.database.startswith(SQLITE):  # Another database's URL may hold a password.
        file = Path(access.database.removeprefix(SQLITE))
        places.append(str(file) if file.exists() else f"{file}, which does not exist")
    where = f", which names {' and '.join(places)}" if places else ""
    first = "See that the system is running, or correct" if is_down else "Correct the system's grants, or"
    return f"{first} its `read` in deploy.yaml{where}."


def _may_read(bundle: Path) -> bool:
    """Sealed code is listed under `bundles` too, and has no reads."""
    return not (bundle.is_file() or (bundle / ARCHIVE_FILE).is_file()) or (bundle / CAPABILITY_FILE).is_file()


def _sample_bindings(capability: Capability, read: str) -> Bindings:
    def bound(param: Param) -> Bound:
        if param.type == "list":
            return [bound(param.item)] if param.item else []
        if param.type == "object":
            return {name: bound(field) for name, field in param.fields.items()}
        return Value(param.type, _MADE_UP.get(param.type, "0"))

    params = capability.interface.params
    return Bindings({path: bound(params.get(path, Param(type="text"))) for path in capability.reads[read].references()})


async def _try_connecting(name: str, access: Access) -> Check:
    """With no read to try, a failure to connect can still be seen. Success does not show what may be read."""
    try:
        async with asyncio.timeout(access.timeout):
            if access.database:
                await _open_database(access.database)
            if access.url:
                async with aclosing(Endpoint(access)) as endpoint:
                    status = (await endpoint.fetch("GET", endpoint.url("/"), {}, 1 << 10)).status
                if status == 401 or status >= 500:
                    return failed(name, f"The system answered HTTP {status}.", _correct(access, is_down=status >= 500))
    except (*NO_REPLY, DBAPIError) as error:
        remedy = _correct(access, is_down=error_can_pass(error))
        return failed(name, f"The system cannot be reached ({type(error).__name__}).", remedy)
    seen = "The system answers, but no" if access.url or access.database else "No"
    return unknown(name, f"{seen} bundle of it is known here.", _NO_BUNDLE)


async def _open_database(url: str) -> None:
    database = Database(url, read_only=True)
    try:
        await database.run(lambda: database.connect().close())
    finally:
        database.close()
