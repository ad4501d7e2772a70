"""Private keys on disk."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from handfast.services.site.keyring import read_key
from tests.support.checks import refused


def pem(key, protection):
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"no key", id="text"),
        pytest.param(pem(ec.generate_private_key(ec.SECP256R1()), serialization.NoEncryption()), id="another kind"),
        pytest.param(
            pem(ed25519.Ed25519PrivateKey.generate(), serialization.BestAvailableEncryption(b"p")), id="locked"
        ),
    ],
)
def test_a_file_that_is_not_a_plain_ed25519_key_is_refused_by_name(tmp_path, content):
    (tmp_path / "person.pem").write_bytes(content)
    with refused("key.invalid", "person.pem"):
        read_key(tmp_path / "person.pem")
