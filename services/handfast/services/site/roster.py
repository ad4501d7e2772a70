"""What `topology` tells a host of the others, so that it can miss one that it has never heard."""

from typing import Literal

from handfast.contracts.encoding import Model, Name
from handfast.services.site.certificates import Certificate
from handfast.services.site.config import ServiceName, Settings
from handfast.services.site.files import read_json

FILE = "roster.json"


class Roster(Model):
    schema_version: Literal["handfast.roster/v1"] = "handfast.roster/v1"
    at_a_site: bool = False  # Other sites cannot be heard from there, so their silence means nothing.
    services: tuple[tuple[ServiceName, Name], ...] = ()  # Each with a system that it should be serving.
    certificates: tuple[Certificate, ...] = ()


def read_roster(settings: Settings) -> Roster:
    path = settings.data_dir / FILE
    return read_json(Roster, path, "Copy it again from what `handfast topology` wrote.") if path.exists() else Roster()
