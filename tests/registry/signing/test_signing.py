import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

import coldchain
from coldchain_registry import VerificationFailed
from coldchain_registry.bundle.digests import file_digest
from coldchain_registry.signing.keys import SigningKey
from coldchain_registry.signing.signatures import sign_bundle
from tests.registry.bundles import write_bundle


@pytest.fixture
def signed():
    key = SigningKey.generate()
    Path("public.pem").write_bytes(key.public_pem)
    sign_bundle(write_bundle(Path("bundle")), key)
    return Path("bundle")


def test_model_signing_accepts_our_signature(signed):
    command = ["verify", "key", "bundle", "--signature", "bundle/model.sig", "--public_key", "public.pem"]
    subprocess.run([sys.executable, "-m", "model_signing", *command, "--no-ignore-git-paths"], check=True)
    assert coldchain.verify(signed, key="public.pem").signed_by == file_digest(Path("public.pem"))


def test_every_difference_is_listed(signed):
    (signed / "graphdef/model.pb").write_text("other")
    (signed / "report.html").unlink()
    (signed / ".gitignore").write_text("")
    with pytest.raises(VerificationFailed) as error:
        coldchain.verify(signed, key="public.pem")
    lines = [line.strip() for line in str(error.value).splitlines()[1:]]
    assert lines == [".gitignore was added", "graphdef/model.pb was changed", "report.html is missing"]


def test_a_signature_edited_to_match_is_not_valid(signed):
    old = file_digest(signed / "report.html")
    (signed / "report.html").write_text("all is well")
    signature = json.loads((signed / "model.sig").read_text())
    payload = base64.b64decode(signature["dsseEnvelope"]["payload"]).decode()
    forged = payload.replace(old, file_digest(signed / "report.html"))
    signature["dsseEnvelope"]["payload"] = base64.b64encode(forged.encode()).decode()
    (signed / "model.sig").write_text(json.dumps(signature))
    with pytest.raises(VerificationFailed, match="not valid"):
        coldchain.verify(signed, key="public.pem")


def test_an_unknown_signer_is_refused_even_where_unsigned_is_allowed(signed):
    with pytest.raises(VerificationFailed, match="not trusted"):
        coldchain.verify(signed, allow_unsigned=True)
