"""Whose certificates an HTTPS connection believes, and which it shows."""

import os
import ssl
import sys
from functools import cache
from pathlib import Path

import certifi
import truststore

from handfast.contracts.refusal import Refusal
from handfast.services.site.access import Tls


def tls_context(tls: Tls | None) -> ssl.SSLContext:
    try:
        if tls is None:
            return default_trust()
        context = _trusting(tls.ca) if tls.ca else _new_default_trust()
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")  # Or OpenSSL would wait at a prompt.
    except OSError as error:
        cause = (
            f"A file under `tls` is missing, or is not a PEM certificate and its unencrypted key ({error.strerror})."
        )
        raise Refusal("site.not_configured", cause, "Correct deploy.yaml.") from None
    return context


def _new_default_trust() -> ssl.SSLContext:
    """The operating system's authorities, and certifi's for a host that has none. OpenSSL's variables replace both."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    try:
        context = _trusting(folder=folder) if folder and not file else _trusting(file or certifi.where())
    except OSError as error:
        cause = f"SSL_CERT_FILE is missing, or holds no PEM certificate ({error.strerror})."
        raise Refusal("site.not_configured", cause, "Correct that variable, or unset it.") from None
    if file or folder:
        return context
    if sys.platform == "darwin":  # On Linux, truststore would parse the whole store again for each connection.
        keychain = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        keychain.load_verify_locations(cadata=b"".join(context.get_ca_certs(binary_form=True)))
        return keychain
    context.load_default_certs()
    return context


def _trusting(file: str | Path | None = None, folder: str | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=file, capath=folder)
    context.set_alpn_protocols(["http/1.1"])
    return context


default_trust = cache(_new_default_trust)
