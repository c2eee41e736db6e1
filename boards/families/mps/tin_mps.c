/* Arm's MPS2 and MPS3 FPGA images. Their clock is fixed. The UART is that of the Cortex-M System
 * Design Kit (DDI 0479, "APB UART"), and TIN_UART is its address. */
#include "tin_chip.h"

#define UART_DATA REGISTER(TIN_UART + 0x00)
#define UART_STATE REGISTER(TIN_UART + 0x04)
#define UART_CTRL REGISTER(TIN_UART + 0x08)
#define UART_BAUDDIV REGISTER(TIN_UART + 0x10)
#define UART_SENDING BIT(0)
#define UART_HAS_BYTE BIT(1)
#define UART_BOTH_WAYS (BIT(0) | BIT(1))

tin_clock tin_chip_start(void)
{
    UART_BAUDDIV = TIN_CLOCK_HZ / TIN_BAUD;
    UART_CTRL = UART_BOTH_WAYS;
    (void)UART_DATA; /* QEMU offers what came before now only after a read */
    return (tin_clock){TIN_CLOCK_HZ, 0};
}

int tin_board_get(void)
{
    while (!(UART_STATE & UART_HAS_BYTE)) {}
    return UART_DATA & 0xFF;
}

void tin_board_put(uint8_t byte)
{
    tin_board_flush();
    UART_DATA = byte;
}

void tin_board_flush(void)
{
    while (UART_STATE & UART_SENDING) {}
}
