"""Pools, sums and matrix products in C, four int8 lanes at a time with the DSP instructions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tinsmith_codegen.ir import DType, dims
from tinsmith_codegen.kernel import Code, Kernel
from tinsmith_codegen.kernels.cortex_m.sets import DSP, dsp_features
from tinsmith_codegen.kernels.portable.contraction import Finish
from tinsmith_codegen.kernels.portable.reduction import history_kernel, pool_kernel, reduce_kernel
from tinsmith_codegen.primitives import History, MatMul, Pool, Reduce
from tinsmith_codegen.targets import Target

_MOST_TERMS = 256
"""So many int8 values fit a sum of 16 bits."""


def _tuned(kernel: Kernel, target: Target) -> Kernel:
    return replace(
        kernel,
        headers=("tin_dsp.h",),
        features=dsp_features(target),
        code_bytes=kernel.code_bytes + 160,
    )


@DSP.offers(Pool)
def pool(work: Pool, target: Target) -> Iterator[Kernel]:
    has_words = dims.bounds(work.channels)[0] >= 4 and work.window.taps <= _MOST_TERMS
    if work.input.dtype is DType.INT8 and has_words:
        yield _tuned(pool_kernel(work, f"dsp_{work.kind}_pool", "cortex_m/pool.c.j2", 2.5), target)


@DSP.offers(Reduce)
def reduce(work: Reduce, target: Target) -> Iterator[Kernel]:
    if (
        work.is_sum
        and work.input.dtype is DType.INT8
        and work.combine.dtype is DType.INT32
        and work.inner != 1
    ):
        add = Code("cortex_m/sum.c.j2", {"work": work, "most": _MOST_TERMS})
        yield _tuned(reduce_kernel(work, "dsp_sum", 2.5, add), target)


@DSP.offers(MatMul)
def matmul(work: MatMul, target: Target) -> Iterator[Kernel]:
    if work.left.dtype is DType.INT8 and dims.upper(work.depth) < 2**15:
        values = {"work": work, "finish": Finish.of(work.finish, DType.INT32, work.output.dtype)}
        cycles = work.macs * 2.4 + dims.upper(work.rows * work.columns) * 25
        code = Code("cortex_m/matmul.c.j2", values)
        yield _tuned(
            Kernel(
                "dsp_matmul",
                code,
                work.operands(),
                cycles,
                work.rows,
                macs=work.macs,
                code_bytes=400,
                stack_bytes=112,
            ),
            target,
        )


@DSP.offers(History)
def history(work: History, target: Target) -> Iterator[Kernel]:
    if work.state.dtype is DType.INT8 or (work.state.dtype is DType.INT16 and not work.zero_point):
        yield _tuned(history_kernel(work, "dsp_history", "cortex_m/history.c.j2", 3), target)
