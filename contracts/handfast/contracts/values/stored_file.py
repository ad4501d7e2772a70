"""A file that passes between steps. Its description travels as one sealed value, like any fact."""

from pydantic import Field, ValidationError

from handfast.contracts.encoding import Hex, Model
from handfast.contracts.refusal import Refusal

FILE = "file"  # The type of such a value.
MAX_FILE_BYTES = 4 << 30


class StoredFile(Model):
    name: str
    media_type: str
    sha256: Hex
    size: int = Field(ge=0, le=MAX_FILE_BYTES)
    key: Hex = Field(repr=False)  # Of this file alone, so whoever is handed the value can read it, at any site.
    pieces: tuple[Hex, ...]  # In the object store, each under the digest of its encrypted bytes.

    @classmethod
    def parse(cls, text: str) -> "StoredFile":
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise Refusal(
                "values.not_a_file", "A step was handed a value where it takes a file.", "Correct the process."
            ) from None

    def __str__(self) -> str:
        return f"{self.name} ({self.size:,} bytes, sha256 {self.sha256})"
