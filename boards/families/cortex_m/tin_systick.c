/* Counts core cycles with SysTick, which every core here has but the nRF51's, and which emulators
 * model. ARMv7-M Architecture Reference Manual (DDI 0403E), B3.3. */
#include "tin_chip.h"

#define SYST_CSR REGISTER(0xE000E010) /* B3.3.3 */
#define SYST_RVR REGISTER(0xE000E014) /* B3.3.4 */
#define SYST_CVR REGISTER(0xE000E018) /* B3.3.5 */
#define ICSR REGISTER(0xE000ED04)     /* B3.2.4 */

#define CSR_COUNT_CORE_CYCLES (BIT(0) | BIT(1) | BIT(2))
#define ICSR_SYSTICK_PENDING BIT(26)
#define PERIOD BIT(24)

void tin_systick(void);

static volatile uint32_t periods;
static uint8_t running;

void tin_systick(void) { periods = periods + 1; }

uint64_t tin_board_ticks(void)
{
    if (!running) {
        running = 1;
        SYST_RVR = PERIOD - 1;
        SYST_CVR = 0;
        SYST_CSR = CSR_COUNT_CORE_CYCLES;
    }
    uint32_t seen, whole, left;
    do {
        whole = seen = periods;
        left = SYST_CVR;
        if (ICSR & ICSR_SYSTICK_PENDING) { /* it has reached 0, and the handler has yet to run */
            left = SYST_CVR;
            ++whole;
        }
    } while (seen != periods);
    return (uint64_t)whole << 24 | ((PERIOD - left) & (PERIOD - 1));
}
