import subprocess
import sys

import coldchain
from coldchain import pipeline
from coldchain.job import Work
from coldchain_registry.bundle import Checks, Manifest
from coldchain_registry.model_uri import ModelUri
from tests.custody.shop import configure
from tests.models import register, tiny_keras

WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import coldchain
coldchain.promote("m-frozen", 1, "production"), coldchain.promote("m-frozen", 2, "production")
coldchain.rollback("m-frozen", "production"), coldchain.history("m-frozen"), coldchain.reconcile(), coldchain.gc()
coldchain.pull("models:/m-frozen@production", "bundle"), coldchain.lineage("bundle")
assert coldchain.audit().ok
"""


def test_only_a_replay_needs_tensorflow(shop):
    shop.export(), shop.export()
    configure("[models.m.policy]\nwatch = true")
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], check=True)


def test_a_replay_runs_the_stored_probes_and_says_where_it_could_not(services, in_process, tmp_path):
    right, wrong = Work(tmp_path / "right"), Work(tmp_path / "wrong")
    for seed, work in enumerate([right, wrong]):
        pipeline.pull(services, work, ModelUri.parse(register(services, tiny_keras(seed))))
        pipeline.build(services, work)
    # Signed as it is, so only running it can tell that its probes are another model's.
    (wrong.bundle / "probes.npz").write_bytes((right.bundle / "probes.npz").read_bytes())
    manifest, checks = Manifest.read(right.bundle), Checks.read(right.bundle)
    manifest.variants["graphdef-int8"] = manifest.variants["graphdef"]
    checks.variants["graphdef-int8"] = checks.variants["graphdef"].model_copy(update={"verdict": "approximate"})
    manifest.write(right.bundle), checks.write(right.bundle)
    pipeline.publish(services, right), pipeline.publish(services, wrong)

    assert coldchain.audit().ok
    audit = coldchain.audit(replay=True)
    assert audit.replayed == 2
    assert [(item.subject, 'output "scores"' in item.detail) for item in audit.findings] == [
        ("models:/tiny-frozen/2", True)
    ]
    assert [item.detail.partition(":")[0] for item in audit.notes] == ["graphdef-int8 was not replayed"]
