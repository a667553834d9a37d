import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from moto.kms.models import KmsBackend
from moto.kms.responses import KmsResponse

import coldchain
from coldchain_registry.signing.keys import is_signed
from coldchain_registry.signing.kms import KmsKey
from coldchain_registry.signing.signatures import sign_bundle
from tests.models import refusing_port
from tests.registry.aws import in_front, kms_error, kms_operation
from tests.registry.bundles import write_bundle
from tests.registry.revocation_scene import PRODUCTION, Scene
from tests.registry.serving import SERVABLE, Served
from tests.registry.shop import configure, findings, moves


@pytest.fixture
def kms(s3_endpoint, monkeypatch):
    """In another region than the default one, so that a key is found only through its ARN."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    return boto3.session.Session().client("kms", region_name="eu-west-1")


@pytest.fixture
def digests(monkeypatch):
    """AWS takes 4,096 bytes at most, and does not hash a digest again. moto keeps neither rule."""
    answer, sign, kinds = KmsResponse.sign, KmsBackend.sign, []

    def noted(self):
        kinds.append(self._get_param("MessageType"))
        return answer(self)

    def signed(self, key_id, message, signing_algorithm):
        assert len(message) <= 4096
        arn, signature, _ = sign(self, key_id, message, signing_algorithm)
        if kinds[-1] == "DIGEST":
            hashed = utils.Prehashed(getattr(hashes, f"SHA{signing_algorithm[-3:]}")())
            signature = self.describe_key(key_id).private_key.private_key.sign(message, ec.ECDSA(hashed))
        return arn, signature, signing_algorithm

    monkeypatch.setattr(KmsResponse, "sign", noted)
    monkeypatch.setattr(KmsBackend, "sign", signed)
    return kinds


def new_key(kms, spec="ECC_NIST_P256", usage="SIGN_VERIFY"):
    return kms.create_key(KeySpec=spec, KeyUsage=usage)["KeyMetadata"]["Arn"]


@pytest.mark.slow
def test_a_release_signed_in_kms_is_read_with_the_public_key_alone(s3_shop, kms, monkeypatch):
    monkeypatch.delenv("COLDCHAIN_SIGNING_KEY")
    configure(f'signing_key = "{(uri := f"awskms:///{new_key(kms)}")}"')
    s3_shop.promoted()
    Path("trusted").mkdir()
    Path("trusted/kms.pem").write_bytes((key := KmsKey(uri)).public_pem)
    configure('trusted_keys = "trusted"')
    assert coldchain.pull("models:/m-frozen@production", "bundle").signed_by == key.id
    assert moves() == [("promote", "production", 1)] and findings() == []
    assert not (s3_shop.services.home / "keys").exists()


def test_model_signing_accepts_a_bundle_whose_list_is_over_the_limit_of_kms(kms, digests):
    key, bundle = KmsKey(f"awskms:///{new_key(kms, 'ECC_NIST_P384')}"), write_bundle(Path("bundle"))
    for number in range(50):
        (bundle / f"shard{number}").write_text(str(number))
    sign_bundle(bundle, key)
    Path("public.pem").write_bytes(key.public_pem)
    command = ["verify", "key", "bundle", "--signature", "bundle/model.sig", "--public_key", "public.pem"]
    subprocess.run([sys.executable, "-m", "model_signing", *command, "--no-ignore-git-paths"], check=True)
    assert digests == ["DIGEST"]


@pytest.mark.parametrize("spec", ["ECC_NIST_P256", "ECC_NIST_P384", "ECC_NIST_P521"])
def test_each_curve_signs_on_both_sides_of_the_limit(kms, digests, spec):
    key, fits = KmsKey(f"awskms:///{new_key(kms, spec)}"), 4096 - len("DSSEv1 4 kind 4000 ")
    for payload in (bytes(fits), bytes(fits + 1)):
        assert is_signed(key.public_pem, "kind", payload, key.sign("kind", payload))
    assert digests == ["RAW", "DIGEST"]


def test_a_wrong_signature_is_not_used(kms, monkeypatch):
    key, other, sign = KmsKey(f"awskms:///{new_key(kms)}"), new_key(kms), KmsBackend.sign
    monkeypatch.setattr(KmsBackend, "sign", lambda self, key_id, **request: sign(self, other, **request))
    with pytest.raises(coldchain.UsageError, match="does not verify"):
        key.sign("kind", b"payload")


def test_an_alias_is_resolved_once(kms, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    kms.create_alias(AliasName=(alias := f"alias/{uuid.uuid4().hex}"), TargetKeyId=new_key(kms))
    key = KmsKey(f"awskms:///{alias}")
    kms.delete_alias(AliasName=alias)
    assert is_signed(key.public_pem, "kind", b"", key.sign("kind", b""))


def test_a_key_that_cannot_sign_is_a_usage_error(kms):
    kms.disable_key(KeyId=(disabled := new_key(kms)))
    for uri, cause in {
        f"awskms:///{disabled}": "Enable the key",
        f"awskms:///{disabled[:-36]}{uuid.uuid4()}": "account and region",
        f"awskms:///{new_key(kms, 'RSA_2048')}": "is RSA_2048",
        f"awskms:///{new_key(kms, 'ECC_SECG_P256K1')}": "is ECC_SECG_P256K1",
        f"awskms:///{new_key(kms, usage='KEY_AGREEMENT')}": "for KEY_AGREEMENT",
        f"awskms://{disabled}": "three slashes",
        "gcpkms://projects/p": "neither a file nor",
    }.items():
        with pytest.raises(coldchain.UsageError, match=cause):
            KmsKey(uri)


@pytest.mark.slow
def test_a_failure_to_sign_has_its_exit_status_and_publishes_nothing(s3_shop, kms, cli, monkeypatch):
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY", f"awskms:///{new_key(kms)}")
    source, answer = s3_shop.source(), None
    in_front(monkeypatch, lambda request: answer if kms_operation(request) == "Sign" else None)
    for code, expected in {"ThrottlingException": 5, "AccessDeniedException": 2, "KMSInvalidStateException": 2}.items():
        answer = kms_error(code)
        status, _, error = cli("export", source)
        assert status == expected and code in error
    assert list(s3_shop.store.list("bundles")) == []
    answer = None
    assert coldchain.export(source).version == 1


def test_a_dead_kms_is_an_outage(kms, monkeypatch):
    with refusing_port() as port, pytest.raises(coldchain.Unavailable, match="KMS is unreachable"):
        monkeypatch.setenv("AWS_ENDPOINT_URL_KMS", f"http://127.0.0.1:{port}")
        KmsKey("awskms:///alias/coldchain")


def test_a_key_in_kms_revokes_a_leaked_one_and_takes_the_thiefs_model_off_the_server(shop, kms, cli, monkeypatch):
    served = Served(shop, str(Path("serving").absolute())).manage()
    scene = Scene(SimpleNamespace(**vars(shop), promoted=lambda: shop.promoted(**SERVABLE)), monkeypatch)
    head = coldchain.history("m-frozen").head
    with scene.thief():
        assert served.serves(shop.promoted(**SERVABLE))
    scene.keys["kms"] = KmsKey(uri := f"awskms:///{new_key(kms)}")
    scene.become("old", "kms")
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY", uri)
    status, output, _ = cli("keys", "revoke", "old.pem", "--reason", "leaked", "--head", f"m-frozen={head}")
    assert status == 0 and "Deployed version 2" in output and served.numbers() == [1, 2, 4]
    monkeypatch.delenv("COLDCHAIN_SIGNING_KEY")
    scene.become("kms")
    assert served.serves(coldchain.pull(PRODUCTION, "bundle")) and findings() == []
    assert scene.states()["old"] == "revoked" and coldchain.verify("bundle").manifest.source.version == 2
