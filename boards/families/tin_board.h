/* What a board offers to `main`. The clock, FPU, caches and serial port are ready by then. */
#ifndef TIN_BOARD_H
#define TIN_BOARD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tin_clock {
    uint32_t tick_hz;   /* the core's clock; on Linux, ticks are nanoseconds */
    uint32_t fell_back; /* non-zero if an oscillator or the PLL did not start in time */
} tin_clock;

tin_clock tin_board_clock(void);

/* Never wraps. On a Cortex-M with SysTick, the first call takes that timer and its interrupt. */
uint64_t tin_board_ticks(void);

/* Waits for a byte from the serial port. Negative at the end of input, which only Linux has. */
int tin_board_get(void);
void tin_board_put(uint8_t byte);
void tin_board_flush(void);

/* Calls `work` and gives the bytes of stack that it used. */
size_t tin_board_measure_stack(void (*work)(void *), void *context);
/* Zero once the stack has grown into the program's variables. */
int tin_board_stack_is_intact(void);

/* Called after a processor fault, on a fresh stack, with the address of the instruction or 0.
 * The default waits for a debugger. If yours returns, the chip resets. */
void tin_board_on_fault(uint32_t address);

#ifdef __cplusplus
}
#endif

#endif
