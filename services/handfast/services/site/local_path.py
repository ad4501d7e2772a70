"""A path in `deploy.yaml`, which counts from that file's folder."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from handfast.contracts.documents import Plain

_YAML_NULLS = ("~", "null", "Null", "NULL")


def not_blank(given: Any) -> Any:
    """A blank path would be the config's own folder, and YAML's `~` the home folder."""
    if isinstance(given, str) and (not given.strip() or (isinstance(given, Plain) and given in _YAML_NULLS)):
        raise ValueError("it has no value; give it one, or remove it")
    if isinstance(given, str) and any(character in given for character in "\0\r\n"):
        raise ValueError("it should be one line of text")
    return given


def beside_config(path: Path, info: ValidationInfo) -> Path:
    return counted_from(Path(info.context or "."), path)


def counted_from(folder: Path, path: Path) -> Path:
    try:
        return folder.absolute() / path.expanduser()
    except RuntimeError:
        raise ValueError("it starts with the home folder of a user who is not known here") from None


Filled = Annotated[str, BeforeValidator(not_blank)]
LocalPath = Annotated[Path, BeforeValidator(not_blank), AfterValidator(beside_config)]
