"""Runs sealed Python by OpenAdapt's protocol, held to the permissions in its manifest."""

from handfast.services.sandbox.archive import MAX_ARCHIVE_BYTES
from handfast.services.sandbox.confinement import check_permitted
from handfast.services.sandbox.interpreter import environment_digest
from handfast.services.sandbox.running import Finished, Sandbox, unpacked

__all__ = ["MAX_ARCHIVE_BYTES", "Finished", "Sandbox", "check_permitted", "environment_digest", "unpacked"]
