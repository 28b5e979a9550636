// Stands before the real NCCL. It gives each process a host of its own, so that several ranks may
// share one GPU.
//
// NCCL_PLANT=wrong, silent, dead or slow plants that fault, in the rank NCCL_PLANT_RANK if that is set.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The first three are not timed, so this one is in the middle of a timed batch.
enum { STRUCK_CALL = 10, IN_PROGRESS = 7 };

typedef struct {
    char bytes[128];
} UniqueId;

static const char *plant = "";

__attribute__((constructor)) static void take_a_host(void) {
    char host[32];
    snprintf(host, sizeof host, "host%d", getpid());
    setenv("NCCL_HOSTID", host, 1);
}

int ncclCommInitRankConfig(void **all, int ranks, UniqueId id, int rank, void *config) {
    const char *fault = getenv("NCCL_PLANT"), *only = getenv("NCCL_PLANT_RANK");
    if (fault && (!only || atoi(only) == rank)) plant = fault;
    __typeof__(ncclCommInitRankConfig) *real = dlsym(RTLD_NEXT, __func__);
    return real(all, ranks, id, rank, config);
}

static void flip(void *all, uint32_t *on_device) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*wait)(void) = dlsym(driver, "cuCtxSynchronize");
    int (*copy)(void *, const void *, size_t) = dlsym(driver, "cuMemcpy");
    int (*ask)(void *, int *) = dlsym(RTLD_NEXT, "ncclCommGetAsyncError");
    int status = IN_PROGRESS;
    while (status == IN_PROGRESS) ask(all, &status);
    uint32_t word;
    wait();
    copy(&word, on_device, sizeof word);
    word ^= 1;
    copy(on_device, &word, sizeof word);
    wait();
}

// A byte then takes 4 ns longer, as on a link of 2 Gb/s.
static void dawdle(size_t floats) {
    if (!strcmp(plant, "slow")) usleep(floats * 16 / 1000);
}

int ncclAllReduce(const void *from, uint32_t *to, size_t floats, int type, int sum, void *all, void *stream) {
    static int calls;
    const int is_struck = ++calls == STRUCK_CALL;
    if (is_struck && !strcmp(plant, "silent")) sleep(120);
    if (is_struck && !strcmp(plant, "dead")) _exit(1);
    dawdle(floats);
    __typeof__(ncclAllReduce) *real = dlsym(RTLD_NEXT, __func__);
    const int status = real(from, to, floats, type, sum, all, stream);
    if (is_struck && !strcmp(plant, "wrong")) flip(all, to + floats / 2);
    return status;
}

int ncclSend(const void *from, size_t floats, int type, int partner, void *all, void *stream) {
    dawdle(floats);
    __typeof__(ncclSend) *real = dlsym(RTLD_NEXT, __func__);
    return real(from, floats, type, partner, all, stream);
}
