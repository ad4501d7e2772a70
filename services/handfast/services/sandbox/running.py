"""One run of sealed code: start it, watch it, and take what it wrote."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from handfast.contracts.code.manifest import Manifest, Verification
from handfast.contracts.refusal import Refusal
from handfast.services.connectors import programs
from handfast.services.sandbox.archive import unpack
from handfast.services.sandbox.confinement import LAUNCHER, check_permitted, orders
from handfast.services.sandbox.folders import Folders, private_folders
from handfast.services.sandbox.usage import excess
from handfast.services.site.code_settings import CodeSettings
from handfast.services.site.files import read_json

_VERIFICATION = PurePosixPath("verification.json")
_DETAIL_CHARACTERS = 4096
_WATCH_EVERY_S = 0.1


@dataclass
class Finished:
    ok: bool
    summary: str  # Holds no value, and nothing that the code wrote.
    detail: str = field(repr=False)  # The end of its stderr, which may hold values.
    outputs: dict[str, Path]  # They last until `unpacked` exits.
    verification: Verification | None


class Sandbox:
    def __init__(self, manifest: Manifest, settings: CodeSettings, folders: Folders) -> None:
        self.inputs = folders.inputs  # The code sees the files put here at the same paths.
        self._manifest = manifest
        self._settings = settings
        self._folders = folders
        self._started = False

    async def run(self, input_json: bytes) -> Finished:
        """Run the code, once. Nothing that it does raises. Cancelling this ends it."""
        if self._started:
            raise RuntimeError("A sandbox runs its code once.")
        self._started = True
        self._folders.input_json.write_bytes(input_json)
        problem, stderr = await self._watched()
        return await asyncio.to_thread(self._collect, problem, stderr)

    async def _watched(self) -> tuple[str | None, bytes]:
        manifest, folders = self._manifest, self._folders
        seconds = manifest.permissions.timeout_seconds
        given = orders(manifest, self._settings, folders)
        program = asyncio.create_task(
            programs.run_program(LAUNCHER, seconds=seconds, cwd=folders.source, env={}, stdin=given)
        )
        try:
            while not (await asyncio.wait([program], timeout=_WATCH_EVERY_S))[0]:
                if problem := await asyncio.to_thread(excess, manifest, folders, running=True):
                    return problem, b""
        finally:
            program.cancel()
            await asyncio.wait([program])
        ended = program.result()
        if ended.exit_code is None:
            return f"ran past its {seconds} seconds", ended.stderr
        if ended.exit_code < 0:
            return f"was ended by signal {-ended.exit_code}", ended.stderr
        if ended.exit_code and ended.stderr.rstrip().endswith(b"MemoryError"):
            return f"needed over {manifest.permissions.memory_limit_mb} MB of memory", ended.stderr
        return (f"exited with status {ended.exit_code}" if ended.exit_code else None), ended.stderr

    def _collect(self, problem: str | None, stderr: bytes) -> Finished:
        limit = self._manifest.permissions.output_limit_bytes
        problem = excess(self._manifest, self._folders, running=False) or problem
        outputs: dict[str, Path] = {}
        for output in self._manifest.outputs:
            try:
                path = self._folders.take(output.relative_path)
            except OSError:
                problem = problem or f"made its output {output.name} something other than a plain file"
                continue
            if path is None:
                problem = problem or (f"did not write its output {output.name}" if output.required else None)
            elif path.stat().st_size > limit:
                problem = problem or f"wrote over {limit} bytes to its output {output.name}"
            else:
                outputs[output.name] = path
        detail = stderr.decode(errors="replace")[-_DETAIL_CHARACTERS:]
        return Finished(not problem, f"The code {problem or 'finished'}.", detail, outputs, self._verification(outputs))

    def _verification(self, outputs: dict[str, Path]) -> Verification | None:
        paths = {PurePosixPath(output.relative_path): outputs.get(output.name) for output in self._manifest.outputs}
        with suppress(OSError, Refusal):
            if path := paths.get(_VERIFICATION) or self._folders.take(str(_VERIFICATION)):
                return read_json(Verification, path)
        return None


@asynccontextmanager
async def unpacked(archive: bytes, manifest: Manifest, settings: CodeSettings) -> AsyncIterator[Sandbox]:
    """The code, checked and ready to run. Every refusal comes here, before any of it has run."""
    await asyncio.to_thread(check_permitted, manifest, settings)
    async with private_folders() as folders:
        unpacking = asyncio.create_task(asyncio.to_thread(unpack, archive, manifest, folders.source))
        try:
            await asyncio.shield(unpacking)
        finally:
            await asyncio.wait([unpacking])  # A thread cannot be cancelled, and would write after the clean-up.
        yield Sandbox(manifest, settings, folders)
