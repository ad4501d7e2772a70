"""From one topology file to a folder for each host."""

from handfast.api.topology.folders import Layout, write_hosts

__all__ = ["Layout", "write_hosts"]
