"""The settings under a system's `act` that say how OpenAdapt Flow's bundles are run on it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo

from handfast.contracts.encoding import Model, ParamName


def _beside_config(path: str, info: ValidationInfo) -> str:
    return str(Path(info.context or ".").absolute() / Path(path).expanduser())


def _program(name: str, info: ValidationInfo) -> str:
    return _beside_config(name, info) if "/" in name else name


Oid = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]{7,127}$")]


class LocalFlow(Model):
    config: Annotated[str, AfterValidator(_beside_config)]
    program: Annotated[str, AfterValidator(_program)] = "openadapt-flow"
    profile: Literal["demo", "standard", "regulated"] | None = None
    env: dict[ParamName, str] = Field({}, repr=False)


class RemoteFlow(Model):
    environment_id: Oid
    actor_id: Oid = "process-parent"
