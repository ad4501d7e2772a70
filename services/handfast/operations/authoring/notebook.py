"""What `try` and `learn` keep between commands. It is encrypted under a trial's key, so `erase` reaches it."""

import gzip
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from handfast.contracts.encoding import Model, sha256
from handfast.contracts.refusal import Refusal
from handfast.contracts.trust import Role
from handfast.events.run.sealing import Secret
from handfast.operations.session import Client, find_run
from handfast.services.site.acceptance import TRIES_FOLDER
from handfast.services.site.files import explained, write_bytes

M = TypeVar("M", bound=Model)


def folder_for(client: Client, bundle: Path) -> Path:
    """Outside the bundle, whose digest covers every file in it."""
    return client.settings.data_dir / TRIES_FOLDER / sha256(bytes(bundle.resolve()))[:16]


class Notebook(Generic[M]):
    def __init__(self, client: Client, bundle: Path, model: type[M]) -> None:
        self._client = client
        self._model = model
        self._path = folder_for(client, bundle) / model.__name__.lower()

    async def write(self, run_id: str, page: M) -> None:
        sealed = (await self._secret(run_id)).encrypt(gzip.compress(page.model_dump_json().encode(), 1))
        write_bytes(self._path, run_id.encode() + b"\n" + sealed, private=True)

    async def read(self) -> tuple[str, M] | None:
        """With the id of its trial. None if there is no page, or its key is gone."""
        if not self._path.exists():
            return None
        with explained(self._path):
            line, _, sealed = self._path.read_bytes().partition(b"\n")
        run_id = line.decode(errors="replace")
        try:
            return run_id, self._model.model_validate_json(
                gzip.decompress((await self._secret(run_id)).decrypt(sealed))
            )
        except ValidationError:
            return None
        except Refusal as refusal:
            if refusal.code == "run.unknown" or refusal.code.startswith("values."):
                return None
            raise

    async def _secret(self, run_id: str) -> Secret:
        async with self._client.open_log() as host:
            return await host.node.secret(Role.PERSON, await find_run(host.node, run_id))
