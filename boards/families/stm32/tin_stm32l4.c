/* STM32L4+. Sections are those of RM0432. The PLL runs from the internal 16 MHz oscillator. */
#include "tin_chip.h"

#define RESET_HZ 4000000u /* 6.2.3 */

/* Base addresses: 2.2.2 */
#define FLASH_ACR REGISTER(0x40022000)    /* 3.7.1 */
#define PWR_CR2 REGISTER(0x40007004)      /* 5.4.2 */
#define PWR_CR5 REGISTER(0x40007080)      /* 5.4, "PWR control register (PWR_CR5)" */
#define RCC_CR REGISTER(0x40021000)       /* 6.4.1 */
#define RCC_CFGR REGISTER(0x40021008)     /* 6.4.3 */
#define RCC_PLLCFGR REGISTER(0x4002100C)  /* 6.4.4 */
#define GPIO_CLOCKS REGISTER(0x4002104C)  /* 6.4.17 */
#define RCC_APB1ENR1 REGISTER(0x40021058) /* 6.4.19 */
#define RCC_APB1ENR2 REGISTER(0x4002105C) /* 6.4.20 */
#define RCC_APB2ENR REGISTER(0x40021060)  /* 6.4.21 */
#define GPIO 0x48000000

#define FLASH_PREFETCH_AND_CACHES (BIT(8) | BIT(9) | BIT(10))
#define FLASH_WAIT_STATES ((TIN_CLOCK_HZ - 1) / 20000000) /* 3.3.3 */
#define PORT_G_POWERED BIT(9)
#define NO_BOOST BIT(8)
#define HSI_ON BIT(8)
#define HSI_READY BIT(10)
#define PLL_ON BIT(24)
#define PLL_READY BIT(25)
#define PLL_SETTING (BIT(24) | TIN_PLL_MULTIPLIER << 8 | 3u << 4 | 2u) /* R 2, M 4, from HSI16 */
#define AHB_HALF (8u << 4)
#define SOURCE_PLL 3u
#define PWR_CLOCK BIT(28)

#if TIN_UART == 0 /* LPUART1, whose divisor has eight bits of fraction */
#define UART 0x40008000
#define UART_CLOCKS RCC_APB1ENR2
#define UART_CLOCK BIT(0)
#elif TIN_UART == 1
#define UART 0x40013800
#define UART_CLOCKS RCC_APB2ENR
#define UART_CLOCK BIT(14)
#else
#define UART (0x40004400 + 0x400 * (TIN_UART - 2))
#define UART_CLOCKS RCC_APB1ENR1
#define UART_CLOCK BIT(15 + TIN_UART)
#endif
#define UART_SCALE (TIN_UART == 0 ? 256ull : 1ull)
#define UART_IS_OLD 0

#include "tin_stm32.h"

/* "Dynamic voltage scaling management" in 5.1: boost mode is entered at half speed, which must
 * last for a microsecond. */
static int switch_to_pll(void)
{
    RCC_CR |= HSI_ON;
    if (!tin_wait_set(&RCC_CR, HSI_READY)) return 0;
    RCC_CFGR = AHB_HALF;
    PWR_CR5 &= ~NO_BOOST;
    FLASH_ACR = FLASH_PREFETCH_AND_CACHES | FLASH_WAIT_STATES;
    if (!tin_wait(&FLASH_ACR, 15, FLASH_WAIT_STATES)) return 0;
    RCC_PLLCFGR = PLL_SETTING;
    RCC_CR |= PLL_ON;
    if (!tin_wait_set(&RCC_CR, PLL_READY)) return 0;
    RCC_CFGR = AHB_HALF | SOURCE_PLL;
    if (!tin_wait(&RCC_CFGR, 3u << 2, SOURCE_PLL << 2)) return 0;
    for (int reads = 0; reads < 100; ++reads) (void)RCC_CFGR;
    RCC_CFGR = SOURCE_PLL;
    return 1;
}

tin_clock tin_chip_start(void)
{
    enable_clock(&RCC_APB1ENR1, PWR_CLOCK);
    const int fast = switch_to_pll();
    if (!fast) RCC_CFGR = 0;
    if (TIN_TX_PIN / 16 == 6 || TIN_RX_PIN / 16 == 6) PWR_CR2 |= PORT_G_POWERED;
    enable_clock(&UART_CLOCKS, UART_CLOCK);
    start_uart(fast ? BAUD_DIVISOR(UART_SCALE * TIN_CLOCK_HZ) : BAUD_DIVISOR(UART_SCALE * RESET_HZ));
    return (tin_clock){fast ? TIN_CLOCK_HZ : RESET_HZ, !fast};
}
