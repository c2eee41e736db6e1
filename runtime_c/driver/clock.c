/* The driver's clock: nanoseconds, or instructions where an emulator counts them. */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>

uint64_t tin_driver_ticks(void);

#if defined(TIN_MPS3)
/* The FPGAIO counter runs at 20 MHz, and `-icount shift=7` makes an instruction take 128 ns. */
uint64_t tin_driver_ticks(void)
{
    static uint64_t total;
    total += *(volatile uint32_t *)0x49302018 - (uint32_t)total;
    return total * 50 / 128;
}
#elif defined(TIN_UNICORN)
uint64_t tin_driver_ticks(void) { return 0; }
#elif defined(TIN_COUNTER_FILE)
#include <unistd.h>
/* The plugin in count_instructions.c answers this read. */
uint64_t tin_driver_ticks(void)
{
    uint64_t count;
    return read(TIN_COUNTER_FILE, &count, sizeof count) == sizeof count ? count : 0;
}
#elif defined(_WIN32)
#include <windows.h>
uint64_t tin_driver_ticks(void)
{
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (uint64_t)((double)now.QuadPart * 1e9 / (double)rate.QuadPart);
}
#else
#include <time.h>
uint64_t tin_driver_ticks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}
#endif
