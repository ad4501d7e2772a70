"""Looks a deployment over from one host. It appends nothing and saves nothing."""

from handfast.api.doctor.checks import Check
from handfast.api.doctor.diagnosis import diagnose

__all__ = ["Check", "diagnose"]
