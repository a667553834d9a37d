"""A TF1 checkpoint with its `.meta` graph, named by prefix, by one of its files or by its folder."""

import re
from pathlib import Path

import tensorflow as tf

from coldchain.compiler.sources.base import Outline, Request, Source
from coldchain.compiler.sources.in_session import session_source
from coldchain.compiler.sources.protos import read_proto, require_checkpoint
from coldchain.compiler.sources.session_start import Saved
from coldchain_registry.errors import Refused

_ENDING = re.compile(r"\.(meta|index|data-\d+-of-\d+)$")


def recognises(path: Path, head: bytes) -> bool:
    if path.is_dir():
        return any(path.glob("*.meta")) or any(path.glob("*.index"))
    return bool(_ENDING.search(path.name)) or any(Path(f"{path}{ending}").is_file() for ending in (".meta", ".index"))


def files_of(path: Path) -> list[Path]:
    """The files that make up the checkpoint at `path`."""
    prefix = _prefix(path)
    return sorted(
        file for file in prefix.parent.iterdir() if _ENDING.sub("", file.name) == prefix.name and file.is_file()
    )


def outline(request: Request) -> Outline:
    saved = _read(request)
    return Outline(saved.format, graph_def=saved.graph_def)


def load(request: Request) -> Source:
    return session_source(_read(request), request.recipe)


def _read(request: Request) -> Saved:
    prefix = _prefix(request.path)
    meta = Path(f"{prefix}.meta")
    if not meta.is_file():
        raise Refused(
            f"it holds only weights: there is no graph file {meta.name} beside them.\n"
            "  Build the model in code, restore the checkpoint, and save it whole, as a SavedModel or a .keras file."
        )
    require_checkpoint(prefix)
    meta_graph = read_proto(meta, tf.compat.v1.MetaGraphDef)
    graph_def, saver = meta_graph.part(meta_graph.message.graph_def), meta_graph.message.saver_def
    return Saved("TF1 checkpoint", graph_def, prefix.parent, checkpoint=prefix, saver=saver)


def _prefix(path: Path) -> Path:
    if not path.is_dir():
        return path.with_name(_ENDING.sub("", path.name))
    names = sorted({file.stem for file in path.glob("*.meta")} or {file.stem for file in path.glob("*.index")})
    if len(names) > 1 and (state := tf.train.get_checkpoint_state(str(path))):
        latest = re.split(r"[/\\]", state.model_checkpoint_path)[-1]  # the rest is a path on the training machine
        names = [latest] if latest in names else names
    if len(names) > 1:
        raise Refused(f"it holds several checkpoints: {', '.join(names)}.\n  Name one of them.")
    return path / names[0]
