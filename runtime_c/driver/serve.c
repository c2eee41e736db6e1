/* Serves the driver on standard input and output: as a process, or on QEMU's MPS3 by semihosting.
 * A message is five 64-bit words, of which the first says what to do. */
#define _POSIX_C_SOURCE 200809L
#include <stddef.h>
#include <stdint.h>

enum { CALL, ALLOCATE, READ, WRITE };

intptr_t tin_driver_call(void *memory, intptr_t request, intptr_t index, intptr_t value);

#if defined(TIN_MPS3)
static intptr_t semihost(intptr_t operation, intptr_t a, intptr_t b, intptr_t c)
{
    const intptr_t block[] = {a, b, c};
    register intptr_t r0 __asm__("r0") = operation;
    register const intptr_t *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static intptr_t transfer(int sends, char *bytes, size_t count)
{
    static intptr_t files[2];
    if (!files[sends]) files[sends] = semihost(1, (intptr_t)":tt", sends ? 4 : 0, 3);
    return (intptr_t)count - semihost(sends ? 5 : 6, files[sends], (intptr_t)bytes, (intptr_t)count);
}

static void *allocate(size_t bytes)
{
    static uintptr_t used;
    used += (bytes + 63) & ~(size_t)63;
    return (void *)(0x70000000 - used);
}

static void leave(void) { semihost(0x20, 0x20026, 0, 0); }
#else
#include <stdlib.h>
#include <unistd.h>

static intptr_t transfer(int sends, char *bytes, size_t count)
{
    return sends ? write(1, bytes, count) : read(0, bytes, count);
}

static void *allocate(size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, 64, bytes) ? NULL : memory;
}

static void leave(void) { _exit(0); }
#endif

static void transfer_all(int sends, void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        const intptr_t moved = transfer(sends, (char *)bytes + done, count - done);
        if (moved <= 0) leave();
        done += (size_t)moved;
    }
}

int main(void)
{
    for (;;) {
        int64_t words[5], result;
        transfer_all(0, words, sizeof words);
        void *memory = (void *)(intptr_t)words[1];
        if (words[0] == READ || words[0] == WRITE) {
            transfer_all(words[0] == READ, memory, (size_t)words[2]);
            continue;
        }
        if (words[0] == ALLOCATE) result = (intptr_t)allocate((size_t)words[2]);
        else result = tin_driver_call(memory, (intptr_t)words[2], (intptr_t)words[3], (intptr_t)words[4]);
        transfer_all(1, &result, sizeof result);
    }
}

#if defined(TIN_MPS3)
void tin_entry(void);
void tin_entry(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: turn on the FPU and Helium */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    main();
}

static const struct {
    uintptr_t stack;
    void (*handlers[6])(void);
} vectors __attribute__((section(".vectors"), used)) = {0x20080000, {tin_entry, leave, leave, leave, leave, leave}};
#endif
