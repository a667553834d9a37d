"""Bundles whose model file is a few bytes, for testing custody, which never opens it."""

from coldchain_registry.bundle import Checks, Contract, Manifest, SourceInfo, TensorSpec, Variant, VariantCheck
from coldchain_registry.bundle.digests import file_digest


def write_bundle(folder, content=b"graph", **manifest):
    (folder / "graphdef").mkdir(parents=True)
    (folder / "graphdef/model.pb").write_bytes(content)
    (folder / "report.html").write_text("<p>report</p>")
    spec = TensorSpec(tensor="x:0", dtype="float32", shape=(None, 4))
    Contract(inputs={"x": spec}, outputs={"y": spec}).write(folder)
    files = {"graphdef/model.pb": file_digest(folder / "graphdef/model.pb")}
    check = VariantCheck(verdict="pass", outputs={}, files=files)
    Checks(verdict="pass", probes={"synthetic": 1}, variants={"graphdef": check}).write(folder)
    variant = Variant(target="graphdef", file="graphdef/model.pb", size_bytes=len(content))
    defaults = {"source": SourceInfo(uri="model.keras", digest="0" * 64), "recipe": {}, "toolchain": {}}
    Manifest(variants={"graphdef": variant}, **defaults | manifest).write(folder)
    return folder


def add_variant(folder, target, file, content):
    (folder / target).mkdir()
    (path := folder / target / file).write_bytes(content)
    variant = Variant(target=target, file=f"{target}/{file}", size_bytes=len(content))
    check = VariantCheck(verdict="pass", outputs={}, files={variant.file: file_digest(path)})
    for document, item in ((Manifest.read(folder), variant), (Checks.read(folder), check)):
        document.model_copy(update={"variants": document.variants | {target: item}}).write(folder)
