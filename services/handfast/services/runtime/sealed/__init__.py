"""Runs sealed Python by OpenAdapt's protocol, held to the permissions in its manifest."""

from handfast.services.runtime.sealed.archive import MAX_ARCHIVE_BYTES
from handfast.services.runtime.sealed.confinement import check_permitted
from handfast.services.runtime.sealed.interpreter import environment_digest
from handfast.services.runtime.sealed.sandbox import Finished, Sandbox, unpacked

__all__ = ["MAX_ARCHIVE_BYTES", "Finished", "Sandbox", "check_permitted", "environment_digest", "unpacked"]
