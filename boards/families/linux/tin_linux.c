/* A Linux board. Standard input and output stand for the serial port, and ssh carries them. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "tin_board.h"

#define STACK_PAINT 0xA5

typedef struct measured {
    void (*work)(void *);
    void *context;
    uintptr_t top;
} measured;

tin_clock tin_board_clock(void) { return (tin_clock){1000000000u, 0}; }

uint64_t tin_board_ticks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

int tin_board_get(void) { return getchar_unlocked(); }
void tin_board_put(uint8_t byte) { putchar_unlocked(byte); }
void tin_board_flush(void) { fflush(stdout); }
int tin_board_stack_is_intact(void) { return 1; }

static void *run_measured(void *argument)
{
    measured *job = argument;
    job->top = (uintptr_t)__builtin_frame_address(0);
    job->work(job->context);
    return NULL;
}

/* The work runs on a thread, since that is how a program gets a stack that it may paint. */
size_t tin_board_measure_stack(void (*work)(void *), void *context)
{
    static uint8_t stack[1 << 20] __attribute__((aligned(4096)));
    measured job = {work, context, 0};
    pthread_attr_t attributes;
    pthread_t thread;
    memset(stack, STACK_PAINT, sizeof stack);
    pthread_attr_init(&attributes);
    const int failed = pthread_attr_setstack(&attributes, stack, sizeof stack) ||
                       pthread_create(&thread, &attributes, run_measured, &job);
    pthread_attr_destroy(&attributes);
    if (failed) {
        work(context);
        return 0;
    }
    pthread_join(thread, NULL);
    size_t untouched = 0;
    while (untouched < sizeof stack && stack[untouched] == STACK_PAINT) ++untouched;
    return job.top - (uintptr_t)(stack + untouched);
}
