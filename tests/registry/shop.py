"""Sources and exports that cost milliseconds. Custody never opens a model file, so only the build is stood in for."""

import json
import tempfile
from pathlib import Path

import coldchain
from coldchain.config.job import Work
from coldchain_registry import errors
from coldchain_registry.bundle import Checks, Contract, TensorSpec
from tests.registry.bundles import add_variant, write_bundle


def build(_function, folder, *_arguments, **_options):
    """Write the bundle that the source's spec.json describes, or fail as it says."""
    work = Work(Path(folder))
    if work.bundle.exists():
        return
    job, spec = work.job(), json.loads((work.source / "spec.json").read_text())
    if "error" in spec:
        raise getattr(errors, spec["error"])(f"{job.source.uri} is broken.")
    content = job.key.encode().ljust(spec.get("size", 100))
    write_bundle(work.bundle, content, name=job.name, key=job.key, source=job.source, recipe=job.recipe_record)
    for target, file in spec.get("variants", {}).items():
        add_variant(work.bundle, target, file, target.encode() + content)
    Checks.read(work.bundle).model_copy(update={"verdict": spec.get("verdict", "pass")}).write(work.bundle)
    tensor = TensorSpec(tensor="x:0", dtype="float32", shape=(None, spec.get("width", 4)))
    Contract(inputs={"x": tensor}, outputs={"y": tensor}).write(work.bundle)


class Shop:
    def __init__(self, services):
        self.services, self.store, self.client = services, services.store, services.tracking.client

    def source(self, name="m", metrics=None, alias=None, **spec):
        """Register a version, and return its URI."""
        tracking, client = self.services.tracking, self.client
        run = client.create_run(tracking.experiment("training"), tags={"mlflow.source.git.commit": "c0ffee"}).info
        for metric, value in (metrics or {}).items():
            client.log_metric(run.run_id, metric, value)
        self.write_source(run.run_id, spec | {"run": run.run_id})
        if not tracking.model(name).exists:
            client.create_registered_model(name)
        number = client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id).version
        if alias:
            client.set_registered_model_alias(name, alias, number)
        return f"models:/{name}/{number}"

    def write_source(self, run_id, spec):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "spec.json").write_text(json.dumps(spec))
            self.client.log_artifacts(run_id, folder, "model")

    def export(self, name="m", **options):
        return coldchain.export(self.source(name, **options))

    def promoted(self, name="m", **options):
        export = self.export(name, **options)
        coldchain.promote(export.name, export.version, "production")
        return export

    def versions(self, name="m-frozen"):
        return [version.number for version in self.services.tracking.versions(name)]

    def aliases(self, name="m-frozen"):
        return dict(self.services.tracking.model(name).aliases)

    def overwrite(self, key, content):
        """What someone with the store's credentials can do, and Coldchain never does."""
        self.store.delete(key)
        self.store.claim(key, content)


def configure(text):
    Path("coldchain.toml").write_text(text, encoding="utf-8")


def moves(name="m-frozen"):
    return [(entry.action, entry.alias, entry.holder.version) for entry in coldchain.history(name).entries]


def findings(name=None, **options):
    return [f"{item.kind}: {item.subject}: {item.detail}" for item in coldchain.audit(name, **options).findings]
