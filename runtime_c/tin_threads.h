/* A pool of threads that share the rows of one step at a time.
 * Between steps a worker spins for a moment, since the next is usually near, and then sleeps. */
#ifndef TIN_THREADS_H
#define TIN_THREADS_H

#include <pthread.h>
#include <sched.h>

#include "tin.h"

typedef void (*tin_share)(void *context, int step, int thread, int begin, int end);

typedef struct TIN_MAY_ALIAS tin_worker {
    struct tin_pool *pool;
    pthread_t thread;
    unsigned taken; /* the last round in which some thread took this worker's share */
    int index;
} tin_worker;

typedef struct TIN_MAY_ALIAS tin_pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    tin_share share;
    void *context;
    int threads, step, rows, stopping;
    unsigned round, working, sleeping;
    tin_worker workers[];
} tin_pool;

#define TIN_SPINS 200000
#define TIN_SPINS_TO_YIELD 16384
#define TIN_LOAD(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)
#define TIN_ADD(field, amount) __atomic_add_fetch(&(field), (amount), __ATOMIC_SEQ_CST)

TIN_INLINE void tin_pool_share(tin_pool *pool, int thread)
{
    const int64_t rows = pool->rows;
    const int begin = (int)(rows * thread / pool->threads), end = (int)(rows * (thread + 1) / pool->threads);
    if (begin < end) pool->share(pool->context, pool->step, thread, begin, end);
}

/* The caller takes the shares of workers that are slow to wake, so it never waits for one. */
TIN_INLINE void tin_pool_take(tin_worker *worker, unsigned round)
{
    unsigned before = round - 1;
    if (TIN_LOAD(worker->taken) != before) return;
    if (!__atomic_compare_exchange_n(&worker->taken, &before, round, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) return;
    tin_pool_share(worker->pool, worker->index);
    TIN_ADD(worker->pool->working, -1u);
}

static TIN_UNUSED void *tin_pool_work(void *argument)
{
    tin_worker *worker = (tin_worker *)argument;
    tin_pool *pool = worker->pool;
    for (unsigned seen = 0;;) {
        for (int spin = 0; spin < TIN_SPINS && TIN_LOAD(pool->round) == seen; spin++) {
            if (spin % TIN_SPINS_TO_YIELD == TIN_SPINS_TO_YIELD - 1) sched_yield();
        }
        if (TIN_LOAD(pool->round) == seen) {
            pthread_mutex_lock(&pool->lock);
            TIN_ADD(pool->sleeping, 1u);
            while (TIN_LOAD(pool->round) == seen) pthread_cond_wait(&pool->wake, &pool->lock);
            TIN_ADD(pool->sleeping, -1u);
            pthread_mutex_unlock(&pool->lock);
        }
        seen = TIN_LOAD(pool->round);
        if (TIN_LOAD(pool->stopping)) return NULL;
        tin_pool_take(worker, seen);
    }
}

TIN_INLINE void tin_pool_announce(tin_pool *pool)
{
    TIN_ADD(pool->round, 1u);
    if (TIN_LOAD(pool->sleeping)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

TIN_SHARED void tin_pool_run(tin_pool *pool, int step, int rows)
{
    pool->step = step, pool->rows = rows;
    TIN_ADD(pool->working, (unsigned)pool->threads - 1);
    if (pool->threads > 1) tin_pool_announce(pool);
    tin_pool_share(pool, 0);
    for (int index = 1; index < pool->threads; index++) tin_pool_take(&pool->workers[index], TIN_LOAD(pool->round));
    for (unsigned spin = 0; TIN_LOAD(pool->working); spin++) {
        if (spin % TIN_SPINS_TO_YIELD == TIN_SPINS_TO_YIELD - 1) sched_yield();
    }
}

/* Afterwards the caller's thread does all the work. */
TIN_SHARED void tin_pool_stop(tin_pool *pool)
{
    if (pool->stopping || !pool->share) return;
    TIN_ADD(pool->stopping, 1);
    tin_pool_announce(pool);
    for (int index = 1; index < pool->threads; index++) pthread_join(pool->workers[index].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    pool->threads = 1;
}

/* The pool must be all zero. */
TIN_SHARED tin_status tin_pool_start(tin_pool *pool, int threads, tin_share share, void *context)
{
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pool->share = share, pool->context = context;
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        tin_worker *worker = &pool->workers[pool->threads];
        worker->pool = pool, worker->index = pool->threads;
        if (pthread_create(&worker->thread, NULL, tin_pool_work, worker) != 0) {
            tin_pool_stop(pool);
            return TIN_NO_THREADS;
        }
    }
    return TIN_OK;
}

#endif
