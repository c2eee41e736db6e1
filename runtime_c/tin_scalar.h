/* A vector of one float, so that the tiled kernels serve a plain FPU and its 32 registers. */
#ifndef TIN_SCALAR_H
#define TIN_SCALAR_H

#include "tin_memory.h"

typedef float tin_vf;

#define tin_vf_load(at, count) (*(at))
#define tin_vf_store(at, x, count) (*(at) = (x))
#define tin_vf_splat(x) (x)
#define tin_vf_add(a, b) ((a) + (b))

/* On the Cortex-M4, a multiply and an add take one cycle less than the fused instruction. */
#define tin_vf_fma(sum, a, b) ((sum) + (a) * (b))

TIN_INLINE tin_vf tin_vf_max(tin_vf a, tin_vf b) { return a < b ? b : a; }
TIN_INLINE tin_vf tin_vf_min(tin_vf a, tin_vf b) { return a > b ? b : a; }

#endif
