"""`gateway:` in deploy.yaml."""

from pydantic import Field

from handfast.contracts.encoding import Model, Name


class GatewaySettings(Model):
    tokens: dict[Name, str] = Field({}, repr=False)
    """By the caller's name, which the log records."""
    requests_per_minute: int = Field(3000, ge=1, le=1_000_000)
    """For each token. They may come at once, and are earned back evenly. `/openapi.json` has its own allowance."""
    requests_at_once: int = Field(256, ge=1, le=10_000)
    """For each token, those that wait included."""
    max_body_bytes: int = Field(1 << 20, ge=1, le=1 << 20)
    """The default is also the most."""
    max_body_bytes_with_files: int = Field(16 << 20, ge=1, le=256 << 20)
    """For a process that takes a file; at most 256 MiB. Base64 adds a third."""
