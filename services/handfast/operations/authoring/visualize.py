"""Pictures of a parent, a bundle or a run."""

import json
from collections.abc import Callable
from pathlib import Path

from handfast.contracts.refusal import Refusal
from handfast.operations.authoring import drawing
from handfast.operations.authoring.picture import Picture, picture_of
from handfast.operations.plans.loading import read_parent_or_bundle
from handfast.operations.session import Client, Session, StrPath, find_run
from handfast.services.site.config import Config

_FORMATS: dict[str, Callable[[Picture], str]] = {
    "html": drawing.page,
    "mermaid": drawing.mermaid,
    "json": lambda picture: json.dumps(picture.model_dump(mode="json"), indent=2) + "\n",
}


def visualize(folder: StrPath, format: str = "html", *, config: StrPath | None = None) -> str:
    """A parent or a bundle, as `html`, `mermaid` or `json`. `config` says which system a Flow child is on."""
    draw = _drawer(format)
    plan, _ = read_parent_or_bundle(Path(folder), Config.load(Path(config)).settings if config else None)
    return draw(picture_of(plan))


async def visualize_run(session: Session, run_id: str, format: str = "html") -> str:
    """A run's parent, with what happened to each step."""
    draw = _drawer(format)
    async with Client.of(session).open_log() as host:
        return draw(picture_of(await find_run(host.node, run_id)))


def _drawer(format: str) -> Callable[[Picture], str]:
    if format not in _FORMATS:
        raise Refusal("usage", f"There is no format {format[:32]!r}.", f"Use {', '.join(_FORMATS)}.")
    return _FORMATS[format]
