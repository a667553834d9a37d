"""The files that make a bundle an ordinary MLflow model."""

import inspect
import pkgutil
import platform
import re
from pathlib import Path

import numpy as np
import yaml

from coldchain.config.targets import TARGETS, Target
from coldchain_registry.bundle import Contract, Manifest
from coldchain_registry.bundle.digests import json_digest

_SHARED = [f"coldchain.runtimes.{name}" for name in ("arrays", "domain", "opening", "pyfunc")]
_OWN_IMPORT = re.compile(r"^from coldchain\.runtimes\.\w+ import (\([^)]*\)|.*)\n", re.MULTILINE)


def write_mlflow_model(folder: Path, manifest: Manifest) -> None:
    from mlflow.models import Model, ModelSignature  # MLflow takes seconds to import
    from mlflow.types import Schema, TensorSpec

    names = dict.fromkeys(variant.target for variant in manifest.variants.values())
    targets = {name: TARGETS[name] for name in names if TARGETS[name].runs_in_python}
    loader = _loader(targets)
    # Python imports a name once, so bundles with different loaders must not share one.
    module = f"coldchain_loader_{json_digest(loader)[:8]}"
    (folder / "code").mkdir()
    (folder / "code" / f"{module}.py").write_text(loader, encoding="utf-8")

    runtimes = {package for target in targets.values() for package in target.runtime_packages}
    pins = [f"{name}=={version}" for name, version in manifest.toolchain.items() if name in runtimes]
    requirements = ["mlflow", "numpy", *pins]
    (folder / "requirements.txt").write_text("\n".join([*requirements, ""]), encoding="utf-8")
    python = platform.python_version()
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment), encoding="utf-8")
    # The pins are repeated, since MLflow shares one environment among all models whose conda files are the same.
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    (folder / "conda.yaml").write_text(yaml.safe_dump({"name": "coldchain-model", **conda}), encoding="utf-8")

    model, contract = Model(model_uuid=None), Contract.read(folder)
    environments = {"virtualenv": "python_env.yaml", "conda": "conda.yaml"}
    flavor = {"env": environments, "python_version": python, "config": {"variant": "graphdef"}}
    model.add_flavor("python_function", loader_module=module, code="code", **flavor)
    sides = (contract.inputs, contract.outputs)
    # MLflow's schemas cannot express an unknown rank, a scalar or bfloat16; the loader converts inputs itself.
    if contract.inputs and all(spec.shape and spec.dtype != "bfloat16" for side in sides for spec in side.values()):
        inputs, outputs = (
            Schema(
                [
                    TensorSpec(
                        np.dtype(spec.dtype.replace("string", "str")),
                        [-1 if n is None else n for n in spec.shape or ()],
                        name,
                    )
                    for name, spec in side.items()
                ]
            )
            for side in sides
        )
        model.signature = ModelSignature(inputs, outputs)
    model.save(str(folder / "MLmodel"))


def _loader(targets: dict[str, Target]) -> str:
    """One file, since MLflow lets each file in a model's code folder hide the installed package of the same name."""
    runtimes = {name: target.runtime.partition(":") for name, target in targets.items()}
    modules = [*_SHARED, *(module for module, _, _ in runtimes.values())]
    sources = [_OWN_IMPORT.sub("", inspect.getsource(pkgutil.resolve_name(module))) for module in modules]
    table = ", ".join(f"{name!r}: {function}" for name, (_, _, function) in runtimes.items())
    return "\n\n".join([*sources, f"RUNTIMES.update({{{table}}})\n"])
