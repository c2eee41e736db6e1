"""`tinsmith.load`: every form of a model, as one graph."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tinsmith.graph import Graph
from tinsmith.plugins import load_plugins
from tinsmith.sources import c_array, tensorflow
from tinsmith_codegen import ir
from tinsmith_codegen.errors import Error
from tinsmith_codegen.ir import cut
from tinsmith_codegen.tflite import limits, reader, writer


def load(
    model: ir.Graph | str | os.PathLike[str] | bytes,
    *,
    feed: Sequence[str] = (),
    fetch: Sequence[str] = (),
    plugins: Sequence[str | os.PathLike[str]] = (),
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    calibrate: Any = None,
    allow_code: bool = False,
) -> Graph:
    """Read a model from a path, from `.tflite` bytes or from another graph.

    `calibrate` is files, arrays or dicts of arrays with which to quantise a TensorFlow source.
    `allow_code` lets a Keras model run the Python that is stored in it.
    """
    feed, fetch, plugins, tags = map(_listed, (feed, fetch, plugins, tags))
    declarations = load_plugins(plugins)
    source = None
    if isinstance(model, str | os.PathLike):
        source = tensorflow.recognise(Path(model), feed, fetch, signature, tags, allow_code)
    if source is not None:
        graph = source.convert(calibrate)
        if source.is_bare_graph:
            feed = fetch = ()
    elif tags or calibrate is not None:
        raise Error(
            "--tags and --calibrate apply to TensorFlow sources, and this model is converted "
            "already"
        )
    else:
        graph = _read(model)
    if signature is not None:
        graph = cut.select_signature(graph, signature)
    if feed or fetch:
        graph = cut.cut(graph, feed, fetch)
        graph.source_model = None
        writer.refresh_file(graph)
    if declarations:
        graph = graph.copy() if graph is model else graph
        graph.plugins = (
            {**graph.plugins, **declarations} if plugins else {**declarations, **graph.plugins}
        )
    return graph


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def _read(model: object) -> Graph:
    if isinstance(model, ir.Graph):
        return Graph.of(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return Graph.of(reader.read(bytes(model)))
    if not isinstance(model, str | os.PathLike):
        raise Error(f"cannot load a {type(model).__name__}. Save the model, and give its path.")
    path = Path(model)
    try:
        limits.FILE_BYTES.check(path.stat().st_size, str(path))
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if data[4:8] != b"TFL3":
        data = c_array.model_in(data) or data
    if data[4:8] != b"TFL3":
        what = (
            "a Git LFS pointer. Run `git lfs pull`"
            if data.startswith(b"version https://git-lfs")
            else None
        )
        what = what or ("empty. Copy it again" if not data else None)
        forms = "Give a .tflite, .keras, .h5, .pb, .pbtxt or .meta file, a SavedModel or a C array"
        raise Error(f"{path} is {what or f'not a model: it lacks the TFL3 identifier. {forms}'}.")
    return Graph.of(reader.read(data, path.stem))
