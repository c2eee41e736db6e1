#if !defined(TIN_SIMDE) && !defined(__AVX512VNNI__)
#error "This code needs VNNI. Build it with -march=x86-64-v4 -mavx512vnni, or generate it for another target."
#endif
#define TIN_VNNI
#include "tin_avx512.h"
