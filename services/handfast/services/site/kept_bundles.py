"""A site's copies of what its bundles' folders have held, so that a run can end on the version that it began on."""

import logging
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from handfast.contracts.admission import MAX_LIFETIME
from handfast.contracts.encoding import sha256
from handfast.contracts.refusal import Refusal
from handfast.services.site.bundles import Bundle
from handfast.services.site.files import explained, write_bytes

FOLDER = "kept-bundles"

logger = logging.getLogger("handfast")


class KeptBundles:
    """A copy is found only through the folder that it came from. So to unlist a folder withdraws its copies."""

    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / FOLDER
        self._sound: set[Path] = set()
        for copy in self._root.glob("*/*"):
            if _is_too_old(copy):
                shutil.rmtree(copy, ignore_errors=True)

    def keep(self, bundle: Bundle) -> None:
        """Note that its folder holds it now. A step that can run from the folder must not fail for want of a copy."""
        copy = self._place(bundle.folder, bundle.digest)
        try:
            with explained(copy, "write"):
                if not (copy in self._sound and copy.exists()) and _read(copy) is None:
                    _write(bundle, copy)
                os.utime(copy)
            self._sound.add(copy)
        except Refusal as refusal:
            logger.warning("A bundle could not be kept, so a new version would halt its open runs. %s", refusal)

    def find(self, folder: Path, digest: str) -> Bundle | None:
        """What the folder once held, hashed just now."""
        copy = self._place(folder, digest)
        return None if _is_too_old(copy) else _read(copy)

    def _place(self, folder: Path, digest: str) -> Path:
        # Links are not followed, since pointing one at a new folder is a way to deploy.
        return self._root / sha256(os.fsencode(folder.absolute()))[:16] / digest


def _is_too_old(copy: Path) -> bool:
    """Every admission that it had while the site served it has expired by then."""
    try:
        return time.time() - copy.stat().st_mtime > MAX_LIFETIME.total_seconds()
    except OSError:
        return True


def _read(copy: Path) -> Bundle | None:
    with suppress(Refusal):
        if (bundle := Bundle.read(copy)).digest == copy.name:
            return bundle
    return None


def _write(bundle: Bundle, copy: Path) -> None:
    """The executor and the verifier may do this at once."""
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
        draft = Path(scratch, "new")
        for name, data in bundle.files.items():
            write_bytes(draft / name, data)
        if copy.exists() and _read(copy) is None:
            copy.rename(Path(scratch, "damaged"))
        try:
            draft.rename(copy)
        except OSError:
            if _read(copy) is None:
                raise
