"""`code:` in deploy.yaml: which sealed code this site runs, and what it may be given."""

from pydantic import Field

from handfast.contracts.code.manifest import Dig
from handfast.contracts.encoding import Model, Name
from handfast.services.site.local_path import LocalPath


class CodeSettings(Model):
    trust: LocalPath | None = None
    """An OpenAdapt code trust file, with revoked admissions, and signers besides those in `trust.json`."""
    runtime_environment_digest: Dig | None = None
    """Only for admissions whose issuer computes it another way. It is not checked against the interpreter."""
    allow_trusted: bool = False
    """Allows the profile `trusted_local`."""
    python: LocalPath | None = None
    """The interpreter that runs code. By default, the one that runs Handfast."""
    mounts: dict[Name, LocalPath] = {}
    """Paths by name. Code sees everything under one, so keep keys and `deploy.yaml` out of them."""
    secrets: dict[Name, str] = Field({}, repr=False)
    """Values by name, such as `salt: ${CLAIM_SALT}`."""
