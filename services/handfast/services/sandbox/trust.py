"""Whose code a site runs."""

from datetime import datetime

from handfast.contracts.code.manifest import CodeTrust
from handfast.contracts.process.plan import SealedCode
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Trust
from handfast.services import sandbox
from handfast.services.site.code_settings import CodeSettings
from handfast.services.site.files import read_json


def code_trust(settings: CodeSettings, trust: Trust) -> CodeTrust:
    """Who may admit code here: whoever may admit a capability, and those in the site's own file."""
    own = read_json(CodeTrust, settings.trust) if settings.trust else CodeTrust(keys={})
    qualifiers = {name: signer.public_key for name, signer in trust.qualification.root.items()}
    return own.model_copy(update={"keys": qualifiers | own.keys})


def check_code_accepted(code: SealedCode, settings: CodeSettings, trust: Trust, now: datetime) -> None:
    """The site's own word on an admission, whatever the submitter believed."""
    known, payload = code_trust(settings, trust), code.admission.payload
    key = known.keys.get(payload.issuer_key_id)
    code.admission.check(code.manifest, public_key=key, now=now, withdrawn=known.revoked_admission_ids)
    if payload.runtime_environment_digest != (here := sandbox.environment_digest(settings)):
        cause = f"The code was admitted for the runtime {payload.runtime_environment_digest}, and this is {here}."
        remedy = "Qualify it here, or state this site's runtime with --code-runtime-environment-digest."
        raise Refusal("admission.other_runtime", cause, remedy)
