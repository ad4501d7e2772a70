"""`code:` in deploy.yaml: which sealed code this site runs, and what it may be given."""

from pydantic import Field

from handfast.contracts.code.manifest import Dig
from handfast.contracts.encoding import Model, Name
from handfast.services.site.local_path import LocalPath


class CodeSettings(Model):
    trust: LocalPath | None = None  # Signers besides those under `qualification` in trust.json.
    runtime_environment_digest: Dig | None = None  # By default, that of the interpreter below.
    allow_trusted: bool = False
    python: LocalPath | None = None  # By default, the one that runs Handfast.
    mounts: dict[Name, LocalPath] = {}
    secrets: dict[Name, str] = Field({}, repr=False)
