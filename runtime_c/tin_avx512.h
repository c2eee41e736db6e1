#if !defined(TIN_SIMDE) && !(defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__))
#error "This code needs AVX-512. Build it with -march=x86-64-v4, or generate it for another target."
#endif
#define TIN_AVX512
#include "tin_x86.h"
