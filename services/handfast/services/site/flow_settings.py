"""The settings under a system's `act` that say how OpenAdapt Flow's bundles are run on it."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from handfast.contracts.code.manifest import Oid
from handfast.contracts.encoding import Model
from handfast.services.site.local_path import Filled, beside_config


def _beside_config(path: str, info: ValidationInfo) -> str:
    return str(beside_config(Path(path), info))


def _program(name: str, info: ValidationInfo) -> str:
    return _beside_config(name, info) if "/" in name else name


class LocalFlow(Model):
    config: Annotated[Filled, AfterValidator(_beside_config)]
    """Flow's own config for this system. Flow runs in that file's folder."""
    program: Annotated[Filled, AfterValidator(_program)] = "openadapt-flow"
    """A path, or a name on PATH."""


class RemoteFlow(Model):
    environment_id: Oid
    """The server's environment to run in."""
    actor_id: Oid = "process-parent"
    """Who the server is told is asking."""
