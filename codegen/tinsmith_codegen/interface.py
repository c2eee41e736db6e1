"""What a caller needs to know to drive the generated C."""

from __future__ import annotations

from dataclasses import dataclass

from tinsmith_codegen.ir import DType, FileTensor, Quantization


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    """The largest that it can be."""
    varying_axes: tuple[int, ...]
    quantization: Quantization | None
    source: FileTensor | None
    layer: str
    """The layer that writes it, or its own name."""
    inner: bool = False
    """An output only because of `expose_inner`. These come last, in running order."""


@dataclass(frozen=True)
class EntryPoint:
    """A signature. Its C functions are `PREFIX_invoke`, `PREFIX_input` and so on.

    Where `varies`, there are also
    `tin_status PREFIX_set_input_shape(model *, int index, const int32_t *shape, int rank)` and
    `int PREFIX_output_shape(const model *, int index, int32_t *shape)`, which returns the rank.
    """

    name: str
    prefix: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    varies: bool


@dataclass(frozen=True)
class Interface:
    """`NAME.h` declares `NAME_model`, `NAME_init`, `NAME_reset` and `NAME_set_hook`."""

    name: str
    entry_points: tuple[EntryPoint, ...]
    """The first is the default."""
    arena_bytes: int
    arena_alignment: int
    threads: int
    """Above 1, there is also `NAME_release`, and the code needs pthreads."""
    has_state: bool
    external_io: bool
    """The caller gives each port a buffer, with `PREFIX_bind_input` and `PREFIX_bind_output`."""
