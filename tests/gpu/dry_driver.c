// A CUDA driver and cuBLAS that compute nothing, for running the CUDA build where there is no GPU. It refuses what a
// real driver might, counts the rest, and answers every download with arbitrary positive numbers.
//
// DRY_GPUS is the number of cards, and DRY_BYTES their memory together. The counts go to standard error at exit.

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_HANDLE = 400, NOT_FOUND = 500 };

static atomic_size_t launches, uploaded, downloads, held, peak, cards_used;
static _Thread_local uintptr_t context;

static size_t setting(const char *name, size_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "{\"launches\": %zu, \"uploaded\": %zu, \"downloads\": %zu, \"peak\": %zu, \"cards\": %d}\n",
            launches, uploaded, downloads, peak, __builtin_popcountl(cards_used));
}

// A stream's handle is its card's context, so work on any other stream, such as a thread's own, is refused.
static int launch(uintptr_t stream) {
    launches++;
    return stream == context ? OK : INVALID_HANDLE;
}

#define ACCEPTS(name) int name() { return OK; }
ACCEPTS(cuInit) ACCEPTS(cuDevicePrimaryCtxRelease_v2) ACCEPTS(cuCtxSynchronize) ACCEPTS(cuStreamSynchronize)
ACCEPTS(cuDeviceGetDefaultMemPool) ACCEPTS(cuMemPoolSetAttribute) ACCEPTS(cublasCreate_v2) ACCEPTS(cublasSetStream_v2)
ACCEPTS(curandCreateGenerator) ACCEPTS(curandSetPseudoRandomGeneratorSeed) ACCEPTS(curandSetStream)

int cuDeviceGetCount(int *count) { *count = setting("DRY_GPUS", 1); return OK; }
int cuDeviceGet(int *card, int number) { *card = number; return number < (int)setting("DRY_GPUS", 1) ? OK : INVALID_DEVICE; }
int cuDeviceGetAttribute(int *value) { *value = 1; return OK; }
int cuDevicePrimaryCtxRetain(uintptr_t *made, int card) { cards_used |= 1 << card; *made = 0x100 + card; return OK; }
int cuCtxGetCurrent(uintptr_t *current) { *current = context; return OK; }
int cuCtxSetCurrent(uintptr_t current) { context = current; return OK; }
int cuStreamCreate(uintptr_t *stream) { *stream = context; return OK; }
int cuGetErrorString(int error, const char **text) { *text = error == OUT_OF_MEMORY ? "out of memory" : "refused"; return OK; }

// An address holds its allocation's size, and nothing is ever stored there.
int cuMemAllocAsync(uint64_t *address, size_t bytes) {
    if (bytes == 0) return INVALID_VALUE;
    if (held + bytes > setting("DRY_BYTES", SIZE_MAX)) return OUT_OF_MEMORY;
    size_t now = held += bytes, most = peak;
    while (now > most && !atomic_compare_exchange_weak(&peak, &most, now)) {}
    *address = bytes << 8;
    return OK;
}

int cuMemFreeAsync(uint64_t address) { held -= address >> 8; return OK; }
int cuMemsetD8Async(uint64_t to, char value, size_t bytes, uintptr_t stream) { return launch(stream); }
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, uintptr_t stream) { return launch(stream); }
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes) { uploaded += bytes; return OK; }

int cuMemcpyDtoHAsync_v2(uint32_t *to, uint64_t from, size_t bytes) {
    uint32_t state = ++downloads;
    for (size_t at = 0; at < bytes / 4; at++) to[at] = 0x3c000000 + ((state = state * 1664525 + 1013904223) >> 6);
    return OK;
}

// A module's handle is a list of the kernels in its PTX, so that a kernel or a type that Candle lacks is refused.
int cuModuleLoadData(char **module, const char *ptx) {
    char *end = *module = calloc(strlen(ptx) + 1, 1);
    for (const char *at = ptx; (at = strstr(at, ".entry ")); at++) end += sprintf(end, "%.*s", (int)strcspn(at, "(") + 1, at);
    return OK;
}

int cuModuleGetFunction(void **function, const char *module, const char *name) {
    char entry[256];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return (*function = strstr(module, entry)) ? OK : NOT_FOUND;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared, uintptr_t stream) {
    int fits = blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= 1024 && shared <= 48 << 10;
    return fits ? launch(stream) : INVALID_VALUE;
}

int cublasGemmStridedBatchedEx() { return launch(context); }
int cublasDgemmStridedBatched() { return launch(context); }
