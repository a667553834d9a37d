import subprocess
import sys

import pytest

import coldchain
from coldchain.compiler.probe_file import write_probes
from coldchain.config.job import Work
from coldchain.workflows import pipeline
from coldchain_registry.mlflow.model_uri import ModelUri
from tests.models import register, tiny_keras
from tests.registry.shop import configure

WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import coldchain
coldchain.promote("m-frozen", 1, "production"), coldchain.promote("m-frozen", 2, "production")
coldchain.rollback("m-frozen", "production"), coldchain.history("m-frozen"), coldchain.reconcile(), coldchain.gc()
coldchain.pull("models:/m-frozen@production", "bundle"), coldchain.lineage("bundle")
assert coldchain.audit().ok
"""


@pytest.mark.slow
def test_only_a_replay_needs_tensorflow(shop):
    shop.export(), shop.export()
    configure("[models.m.policy]\nwatch = true")
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], check=True)


@pytest.mark.slow
def test_a_replay_runs_the_stored_probes_and_says_where_it_could_not(services, in_process, tmp_path):
    right, wrong, bare = works = [Work(tmp_path / name) for name in ("right", "wrong", "bare")]
    for seed, work in enumerate(works):
        pipeline.pull(services, work, ModelUri.parse(register(services, tiny_keras(seed))))
        pipeline.build(services, work)
    # Signed as it is, so only running it can tell that its probes are another model's.
    (wrong.bundle / "probes.npz").write_bytes((right.bundle / "probes.npz").read_bytes())
    write_probes(bare.bundle / "probes.npz", [])
    for work in works:
        pipeline.publish(services, work)

    assert coldchain.audit().ok
    audit = coldchain.audit(replay=True)
    assert audit.replayed == 2
    assert [(item.subject, 'output "scores"' in item.detail) for item in audit.findings] == [
        ("models:/tiny-frozen/2", True)
    ]
    assert [item.detail.partition(":")[0] for item in audit.notes] == ["graphdef was not replayed"]
