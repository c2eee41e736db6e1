"""SavedModels."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

from tinsmith.sources.converter.source import Source
from tinsmith_codegen.errors import Error


def load(request: SimpleNamespace) -> Source:
    path = str(request.path)
    graphs = {
        frozenset(m.meta_info_def.tags): m for m in loader_impl.parse_saved_model(path).meta_graphs
    }
    tags = frozenset(request.tags or (next(iter(graphs)) if len(graphs) == 1 else ["serve"]))
    if tags not in graphs:
        raise Error(
            f"it has no graph with the tags {sorted(tags)}. "
            f"Give --tags as one of {list(map(sorted, graphs))}."
        )
    keys = sorted(key for key in graphs[tags].signature_def if not key.startswith("__"))
    if not keys:
        raise Error("it has no signatures. Save it with tf.saved_model.save(..., signatures=...).")
    if request.signature is not None:
        if request.signature not in keys:
            raise Error(f"it has no signature {request.signature!r}. Its signatures are {keys}.")
        keys = [request.signature]
    loaded = functools.cache(lambda: tf.saved_model.load(path, tags=set(tags)))

    def run(signature: str | None, values: Mapping[str, Any]) -> Any:
        function = loaded().signatures[signature or keys[0]]
        return function(**{name: tf.constant(value) for name, value in values.items()})

    return Source(lambda: tf.lite.TFLiteConverter.from_saved_model(path, keys, set(tags)), run)
