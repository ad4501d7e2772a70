"""The limits that the gateway both keeps and states."""

from handfast.contracts.process.plan import Plan
from handfast.operations.runs.inputs import file_inputs
from handfast.services.site.gateway_settings import GatewaySettings

LONGEST_WAIT_S = 300
BODY_WITHIN_S = 60
UPLOADS_AT_ONCE = 4  # For each caller. A body is whole in memory, so its others wait their turn.


def body_limit(settings: GatewaySettings, plan: Plan) -> int:
    return settings.max_body_bytes_with_files if file_inputs(plan) else settings.max_body_bytes
