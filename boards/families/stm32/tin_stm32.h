/* The pins and the UART, which the STM32 families lay out alike. The including file defines GPIO,
 * GPIO_CLOCKS, UART and UART_IS_OLD. Citations give the section of RM0390 (F446), RM0432 (L4+)
 * and RM0433 (H743), in that order. */
#ifndef TIN_STM32_H
#define TIN_STM32_H

/* "GPIO registers": 7.4 | 8.4 | 11.4. Pins count from PA0, 16 to a port. */
#define MODER(port) REGISTER(GPIO + 0x400 * (port) + 0x00)
#define PUPDR(port) REGISTER(GPIO + 0x400 * (port) + 0x0C)
#define AFR(port, line) REGISTER(GPIO + 0x400 * (port) + 0x20 + 4 * ((line) / 8))
#define MODE_ALTERNATE 2u
#define PULL_UP 1u

/* "USART registers": 25.6 | 50.8, and 51.7 for the LPUART | 48.8 */
#if UART_IS_OLD
#define UART_STATUS REGISTER(UART + 0x00)
#define UART_RECEIVED REGISTER(UART + 0x04)
#define UART_TO_SEND REGISTER(UART + 0x04)
#define UART_BRR REGISTER(UART + 0x08)
#define UART_CR1 REGISTER(UART + 0x0C)
#define UART_ENABLE BIT(13)
#else
#define UART_CR1 REGISTER(UART + 0x00)
#define UART_CR3 REGISTER(UART + 0x08)
#define UART_BRR REGISTER(UART + 0x0C)
#define UART_STATUS REGISTER(UART + 0x1C)
#define UART_RECEIVED REGISTER(UART + 0x24)
#define UART_TO_SEND REGISTER(UART + 0x28)
#define UART_ENABLE BIT(0)
#define UART_IGNORE_OVERRUN BIT(12)
#endif
#define UART_BOTH_WAYS (BIT(2) | BIT(3))
#define UART_HAS_BYTE BIT(5)
#define UART_ALL_SENT BIT(6)
#define UART_HAS_ROOM BIT(7)

static void set_field(volatile uint32_t *target, uint32_t shift, uint32_t mask, uint32_t value)
{
    *target = (*target & ~(mask << shift)) | value << shift;
}

static void enable_clock(volatile uint32_t *enables, uint32_t bit)
{
    *enables |= bit;
    (void)*enables; /* the peripheral needs two bus cycles before its first access */
}

static void give_pin_to_uart(uint32_t pin)
{
    const uint32_t port = pin / 16, line = pin % 16;
    enable_clock(&GPIO_CLOCKS, BIT(port));
    set_field(&AFR(port, line), 4 * (line % 8), 15, TIN_PIN_FUNCTION);
    set_field(&PUPDR(port), 2 * line, 3, PULL_UP);
    set_field(&MODER(port), 2 * line, 3, MODE_ALTERNATE);
}

static void start_uart(uint32_t divisor)
{
    give_pin_to_uart(TIN_TX_PIN);
    give_pin_to_uart(TIN_RX_PIN);
    UART_BRR = divisor;
#if !UART_IS_OLD
    UART_CR3 = UART_IGNORE_OVERRUN; /* or a byte that came during an inference stops reception */
#endif
    UART_CR1 = UART_ENABLE | UART_BOTH_WAYS;
}

#define BAUD_DIVISOR(hz) ((uint32_t)(((hz) + TIN_BAUD / 2) / TIN_BAUD))

int tin_board_get(void)
{
    while (!(UART_STATUS & UART_HAS_BYTE)) {}
    return UART_RECEIVED & 0xFF;
}

void tin_board_put(uint8_t byte)
{
    while (!(UART_STATUS & UART_HAS_ROOM)) {}
    UART_TO_SEND = byte;
}

void tin_board_flush(void) { tin_wait_set(&UART_STATUS, UART_ALL_SENT); }

#endif
