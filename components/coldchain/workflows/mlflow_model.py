"""The files that make a bundle an ordinary MLflow model."""

import inspect
import pkgutil
import platform
import re
from pathlib import Path

import numpy as np
import yaml

from coldchain.config.recipe.targets import FASTEST
from coldchain.config.targets import TARGETS, Target
from coldchain_registry.bundle import Contract, Manifest
from coldchain_registry.bundle.digests import json_digest

_SHARED = (
    "arrays", "inputs", "csv_requests", "domain", "graphdef", "opening", "processor", "reproducing", "choosing",
    "pyfunc",
)  # fmt: skip
_OWN_IMPORT = re.compile(r"^from coldchain\.runtimes\.\w+ import (\([^)]*\)|.*)\n", re.MULTILINE)


def write_mlflow_model(folder: Path, manifest: Manifest) -> None:
    from mlflow.models import Model  # MLflow takes seconds to import
    from mlflow.types import Schema, TensorSpec

    names = dict.fromkeys(variant.target for variant in manifest.variants.values())
    targets = {name: TARGETS[name] for name in names if TARGETS[name].runs_in_python}
    loader = _loader(targets)
    # Python imports a name once, so bundles with different loaders must not share one.
    module = f"coldchain_loader_{json_digest(loader)[:8]}"
    (folder / "code").mkdir()
    (folder / "code" / f"{module}.py").write_text(loader, encoding="utf-8")

    contract = Contract.read(folder)
    requirements = _requirements(manifest, contract)
    (folder / "requirements.txt").write_text("\n".join([*requirements, ""]), encoding="utf-8")
    series, python = manifest.toolchain.get("python", ""), platform.python_version()
    python = python if python.startswith(series) else series  # the pins are for the builder's Python
    environment = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(environment), encoding="utf-8")
    # The pins are repeated, since MLflow shares one environment among all models whose conda files are the same.
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    (folder / "conda.yaml").write_text(yaml.safe_dump({"name": "coldchain-model", **conda}), encoding="utf-8")

    model = Model(model_uuid=None)
    environments = {"virtualenv": "python_env.yaml", "conda": "conda.yaml"}
    # MLflow drops any key of a caller's model_config that is not here.
    config = dict.fromkeys(("approximate", "follow", "refresh", "cache"))
    config["variant"] = manifest.recipe.get("serve", manifest.exact)
    flavor = {"env": environments, "python_version": python, "config": config}
    model.add_flavor("python_function", loader_module=module, code="code", **flavor)
    fields = model.to_dict()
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
        # MLflow's ModelSignature needs pandas, which coldchain-skinny does without.
        fields["signature"] = {"inputs": inputs.to_json(), "outputs": outputs.to_json(), "params": None}
    (folder / "MLmodel").write_text(yaml.safe_dump(fields), encoding="utf-8")


def _requirements(manifest: Manifest, contract: Contract) -> list[str]:
    """What the variant that the recipe serves needs. If it names none, any variant may be chosen, and so all count."""
    served = manifest.recipe.get("serve")
    names = [manifest.fastest if served == FASTEST else served] if served else manifest.variants
    variants = [manifest.variants[name] for name in names]
    targets = {variant.target for variant in variants} | {"graphdef" for variant in variants if variant.front}
    runtimes = {package for target in targets for package in TARGETS[target].runtime_packages}
    pins = [f"{name}=={version}" for name, version in manifest.toolchain.items() if name in runtimes]
    has_bfloat16 = any(spec.dtype == "bfloat16" for spec in [*contract.inputs.values(), *contract.outputs.values()])
    return ["mlflow", "numpy", *["ml-dtypes"] * has_bfloat16, *pins]


def _loader(targets: dict[str, Target]) -> str:
    """One file, since MLflow lets each file in a model's code folder hide the installed package of the same name."""
    runtimes = {name: target.runtime.partition(":") for name, target in targets.items()}
    modules = [*(f"coldchain.runtimes.{name}" for name in _SHARED), *(module for module, _, _ in runtimes.values())]
    sources = [_OWN_IMPORT.sub("", inspect.getsource(pkgutil.resolve_name(name))) for name in dict.fromkeys(modules)]
    table = ", ".join(f"{name!r}: {function}" for name, (_, _, function) in runtimes.items())
    return "\n\n".join([*sources, f"RUNTIMES.update({{{table}}})\n"])
