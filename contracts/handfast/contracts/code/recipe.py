"""`code.yaml`, and the archive and manifest that a folder of Python becomes. Equal files give equal bytes."""

import posixpath
import stat
from collections.abc import Mapping
from io import BytesIO
from typing import Annotated, Any, Literal, Self
from zipfile import ZipFile, ZipInfo

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from handfast.contracts.capability.reads import one_or_more
from handfast.contracts.code.manifest import Manifest, Output, Permissions, Relative, dig
from handfast.contracts.documents import validate
from handfast.contracts.encoding import Model, Name
from handfast.contracts.refusal import Refusal

RECIPE_FILE = "code.yaml"

_LOCKFILE = "requirements.lock"
_NO_DEPENDENCIES = b"# This code needs only the standard library.\n"
_STARTER_FILE = "_handfast_start.py"
_STARTER = b'''"""Starts a script so that it can import the modules beside it, which `python -I` does not allow."""
import os, runpy, sys

del sys.argv[0]
sys.argv[0] = os.path.abspath(sys.argv[0])
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
'''


_Path = Annotated[Relative, AfterValidator(lambda path: posixpath.normpath(path))]

# A manifest is written before any case has run, so the campaign that it can name is these rules.
CAMPAIGN_RULES = {
    "schema_version": "handfast.code-campaign-rules/v1",
    "least_trials_per_case": 3,
    "failed_trials_allowed": 0,
    "transform_cases": ["success"],
    "checker_cases": ["success", "failure"],
}


class RecipeOutput(Model):
    path: _Path
    media_type: Annotated[str, Output.model_fields["media_type"]]
    required: bool = True


class RecipePermissions(Permissions):
    isolation_profile: Literal["trusted_local", "os_sandbox"] = "os_sandbox"
    network_mode: Literal["none"] = "none"
    timeout_seconds: int = Field(60, ge=1, le=86_400)
    memory_limit_mb: int = Field(256, ge=16, le=1_048_576)
    output_limit_bytes: int = Field(64 << 20, ge=0, lt=2**53)


class Recipe(Model):
    schema_version: Literal["handfast.code/v1"] = "handfast.code/v1"
    name: Annotated[Name, Field(max_length=100)]
    entrypoint: Annotated[
        tuple[Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")], ...],
        BeforeValidator(one_or_more),
        Field(min_length=1, max_length=63),
    ] = ("main.py",)
    python: Annotated[str, StringConstraints(pattern=r"^3\.1[0-3]$")] | None = None
    lockfile: _Path | None = None
    outputs: Annotated[dict[Name, RecipeOutput], Field(max_length=64)] = {}
    permissions: RecipePermissions = RecipePermissions()

    @model_validator(mode="after")
    def _outputs_apart(self) -> Self:
        paths = [output.path for output in self.outputs.values()]
        if any(
            f"{one}/".startswith(f"{other}/") for n, one in enumerate(paths) for other in paths[:n] + paths[n + 1 :]
        ):
            raise ValueError("two outputs have the same path, or one lies inside another")
        return self


def build_archive(recipe: Recipe, files: Mapping[str, bytes], *, default_python: str) -> tuple[bytes, Manifest]:
    script, *arguments = recipe.entrypoint
    script, lockfile = posixpath.normpath(script), recipe.lockfile or _LOCKFILE
    members = {**({} if recipe.lockfile else {_LOCKFILE: _NO_DEPENDENCIES}), **files}
    for what, name in (("entrypoint", script), ("lockfile", lockfile)):
        if name not in members:
            cause = f"The {what} {name[:128]!r} is not among the folder's files."
            raise Refusal("bundle.incomplete", cause, f"Add it, or correct `{what}` in {RECIPE_FILE}.")
    entrypoint = [script, *arguments]
    if any(name.endswith(".py") and name != script for name in members):
        members[_STARTER_FILE] = _STARTER
        entrypoint.insert(0, _STARTER_FILE)
    archive = _archive(members)
    outputs = [
        {"name": name, "relative_path": output.path, "media_type": output.media_type, "required": output.required}
        for name, output in sorted(recipe.outputs.items())
    ]
    described: dict[str, Any] = {
        "capability_id": f"capability-{recipe.name}",
        "runtime_version": recipe.python or default_python,
        "source_archive_digest": dig(archive),
        "lockfile_path": lockfile,
        "lockfile_digest": dig(members[lockfile]),
        "entrypoint": entrypoint,
        "outputs": outputs,
        "permissions": recipe.permissions.model_dump(mode="json"),
    }
    described |= {f"{name}_digest": dig(document) for name, document in _contracts(described).items()}
    version = "version-" + dig(described).removeprefix("sha256:")[:32]
    return archive, validate(Manifest, described | {"capability_version_id": version}, RECIPE_FILE)


def _contracts(described: Mapping[str, Any]) -> dict[str, Any]:
    """The documents behind the digests that OpenAdapt leaves to the issuer. Anyone can rebuild them."""

    def parts(source: Mapping[str, Any], *names: str) -> dict[str, Any]:
        return {name: source[name] for name in names}

    return {
        "input_schema": {"type": "object"},
        "output_schema": parts(described, "outputs"),
        "effect_contract": parts(described["permissions"], "isolation_profile", "network_mode", "writable_mounts"),
        "oracle_contract": parts(described, "source_archive_digest", "entrypoint"),
        "qualification_campaign": CAMPAIGN_RULES,
    }


def _archive(members: Mapping[str, bytes]) -> bytes:
    """Stored, not deflated: builds of zlib do not all compress alike."""
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name in sorted(members):
            member = ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            member.create_system, member.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, members[name])
    return buffer.getvalue()
