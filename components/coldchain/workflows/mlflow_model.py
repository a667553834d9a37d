"""The files that make a bundle an ordinary MLflow model."""

import json
import platform
from importlib import resources
from pathlib import Path

import yaml

from coldchain_registry.bundle import Contract, Manifest, TensorSpec
from coldchain_registry.bundle.digests import json_digest
from coldchain_registry.bundle.manifest import RUNTIMES, TENSORFLOW_PACKAGES


def write_mlflow_model(folder: Path, manifest: Manifest) -> None:
    loader = resources.files(__package__).joinpath("pyfunc_loader.py").read_text(encoding="utf-8")
    # Python imports a name once, so bundles with different loaders must not share one.
    module = f"coldchain_loader_{json_digest(loader)[:8]}"
    (folder / "code").mkdir()
    (folder / "code" / f"{module}.py").write_text(loader, encoding="utf-8")

    runtimes = {RUNTIMES.get(variant.target) for variant in manifest.variants.values()} | {*TENSORFLOW_PACKAGES}
    pins = [f"{name}=={version}" for name, version in manifest.toolchain.items() if name in runtimes]
    (folder / "requirements.txt").write_text("\n".join(["mlflow", "numpy", *pins, ""]), encoding="utf-8")
    python = platform.python_version()
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment), encoding="utf-8")

    flavor = {
        "loader_module": module,
        "code": "code",
        "env": {"virtualenv": "python_env.yaml"},
        "python_version": python,
        "config": {"variant": "graphdef"},
    }
    model: dict[str, object] = {"flavors": {"python_function": flavor}}
    contract = Contract.read(folder)
    specs = [*contract.inputs.values(), *contract.outputs.values()]
    # MLflow's schemas cannot express an unknown rank, a scalar or bfloat16; the loader converts inputs itself.
    if contract.inputs and all(spec.shape and spec.dtype != "bfloat16" for spec in specs):
        model["signature"] = {"inputs": _schema(contract.inputs), "outputs": _schema(contract.outputs)}
    (folder / "MLmodel").write_text(yaml.safe_dump(model), encoding="utf-8")


def _schema(specs: dict[str, TensorSpec]) -> str:
    return json.dumps(
        [
            {
                "name": name,
                "type": "tensor",
                "tensor-spec": {
                    "dtype": "str" if spec.dtype == "string" else spec.dtype,
                    "shape": [-1 if size is None else size for size in spec.shape or ()],
                },
            }
            for name, spec in specs.items()
        ]
    )
