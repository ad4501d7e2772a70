"""The `archive` section of deploy.yaml."""

from pydantic import Field

from handfast.contracts.encoding import Model
from handfast.services.site.local_path import LocalPath

MAX_DAYS = 36_500


class ArchiveSettings(Model):
    dir: LocalPath
    """The archive's folder. Where it is on this machine, commands reach archived runs without `--archive`."""
    older_than_days: float | None = Field(None, ge=0, le=MAX_DAYS)
    """With this, the receipt service archives the runs that were finished with so long ago."""
    every_hours: float = Field(24, gt=0, le=24 * 366)
    """How long it waits between two archives. The first is made when it starts."""
