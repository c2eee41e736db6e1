/* STM32H743 and H753, powered by their own regulator. Sections are those of RM0433. The PLL runs
 * from the internal 64 MHz oscillator. */
#include "tin_chip.h"

#define RESET_HZ 64000000u /* 8.5.2 */
#define HZ_BEFORE_REVISION_V 400000000u

/* Base addresses: 2.3.2 */
#define FLASH_ACR REGISTER(0x52002000)     /* 4.9.1 */
#define PWR_CSR1 REGISTER(0x58024804)      /* 6.8.2 */
#define PWR_CR3 REGISTER(0x5802480C)       /* 6.8.4 */
#define PWR_D3CR REGISTER(0x58024818)      /* 6.8.6 */
#define RCC_CR REGISTER(0x58024400)        /* 8.7, under each register's name */
#define RCC_CFGR REGISTER(0x58024410)      /* 8.7 */
#define RCC_D1CFGR REGISTER(0x58024418)    /* 8.7 */
#define RCC_D2CFGR REGISTER(0x5802441C)    /* 8.7 */
#define RCC_D3CFGR REGISTER(0x58024420)    /* 8.7 */
#define RCC_PLLCKSELR REGISTER(0x58024428) /* 8.7 */
#define RCC_PLLCFGR REGISTER(0x5802442C)   /* 8.7 */
#define RCC_PLL1DIVR REGISTER(0x58024430)  /* 8.7 */
#define GPIO_CLOCKS REGISTER(0x580244E0)   /* 8.7, RCC_AHB4ENR */
#define RCC_APB1LENR REGISTER(0x580244E8)  /* 8.7 */
#define RCC_APB2ENR REGISTER(0x580244F0)   /* 8.7 */
#define RCC_APB4ENR REGISTER(0x580244F4)   /* 8.7 */
#define SYSCFG_PWRCR REGISTER(0x5800042C)  /* 12.3 */
#define DBGMCU_IDC REGISTER(0x5C001000)    /* 60.5.8 */
#define AXI_TARG7_FN_MOD REGISTER(0x51008108) /* 2.2.4 */
#define GPIO 0x58020000

#define FLASH_FOR_240_MHZ (2u << 4 | 4u) /* 4.3.8 */
#define SUPPLY_FROM_REGULATOR BIT(1)
#define VOLTAGE_READY BIT(13)
#define VOLTAGE_SCALE_1 (3u << 14)
#define VOLTAGE_SCALE_0 BIT(0)
#define SYSCFG_CLOCK BIT(1)
#define PLL_ON BIT(24)
#define PLL_READY BIT(25)
#define PLL_FROM_HSI_BY_8 (8u << 4)
#define PLL_8_MHZ_IN_P_OUT (BIT(16) | 3u << 2)
#define PLL_OUTPUTS_HALVED (1u << 24 | 1u << 16 | 1u << 9)
#define AHB_HALF 8u
#define APB_HALF 4u
#define SOURCE_PLL 3u
#define REVISION_V 0x2003u

#if TIN_UART == 1 || TIN_UART == 6
#define UART (TIN_UART == 1 ? 0x40011000 : 0x40011400)
#define UART_CLOCKS RCC_APB2ENR
#define UART_CLOCK BIT(TIN_UART == 1 ? 4 : 5)
#else
#define UART (0x40004400 + 0x400 * (TIN_UART - 2))
#define UART_CLOCKS RCC_APB1LENR
#define UART_CLOCK BIT(15 + TIN_UART)
#endif
#define UART_IS_OLD 0

#include "tin_stm32.h"

/* 6.4.1 and 6.6.2 */
static int raise_voltage(uint32_t hz)
{
    set_field(&PWR_CR3, 0, 7, SUPPLY_FROM_REGULATOR);
    if (!tin_wait_set(&PWR_CSR1, VOLTAGE_READY)) return 0;
    PWR_D3CR |= VOLTAGE_SCALE_1;
    (void)PWR_D3CR;
    if (!tin_wait_set(&PWR_D3CR, VOLTAGE_READY)) return 0;
    if (hz <= HZ_BEFORE_REVISION_V) return 1;
    enable_clock(&RCC_APB4ENR, SYSCFG_CLOCK);
    SYSCFG_PWRCR |= VOLTAGE_SCALE_0;
    (void)SYSCFG_PWRCR;
    return tin_wait_set(&PWR_D3CR, VOLTAGE_READY);
}

static int switch_to_pll(uint32_t hz)
{
    RCC_PLLCKSELR = PLL_FROM_HSI_BY_8;
    RCC_PLLCFGR = PLL_8_MHZ_IN_P_OUT;
    RCC_PLL1DIVR = PLL_OUTPUTS_HALVED | (hz / 4000000 - 1);
    RCC_CR |= PLL_ON;
    if (!tin_wait_set(&RCC_CR, PLL_READY)) return 0;
    FLASH_ACR = FLASH_FOR_240_MHZ;
    if (!tin_wait(&FLASH_ACR, 0x3F, FLASH_FOR_240_MHZ)) return 0;
    RCC_D1CFGR = APB_HALF << 4 | AHB_HALF;
    RCC_D2CFGR = APB_HALF << 8 | APB_HALF << 4;
    RCC_D3CFGR = APB_HALF << 4;
    RCC_CFGR = SOURCE_PLL;
    return tin_wait(&RCC_CFGR, 7u << 3, SOURCE_PLL << 3);
}

tin_clock tin_chip_start(void)
{
    uint32_t hz = TIN_CLOCK_HZ;
    if (DBGMCU_IDC >> 16 < REVISION_V) {
        if (hz > HZ_BEFORE_REVISION_V) hz = HZ_BEFORE_REVISION_V;
        AXI_TARG7_FN_MOD = 1; /* ES0392, "Reading from AXI SRAM may lead to data read corruption" */
    }
    const int fast = raise_voltage(hz) && switch_to_pll(hz);
    if (!fast) {
        RCC_CFGR = 0;
        RCC_D1CFGR = 0;
        RCC_D2CFGR = 0;
        RCC_D3CFGR = 0;
    }
    enable_clock(&UART_CLOCKS, UART_CLOCK);
    start_uart(BAUD_DIVISOR(fast ? hz / 4 : RESET_HZ));
    return (tin_clock){fast ? hz : RESET_HZ, !fast};
}
