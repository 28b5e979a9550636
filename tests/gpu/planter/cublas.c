// Stands in for libcublasLt, and flips BIT in word WORD of the output of product number CALL. The
// file STRUCK then exists, so that no later process does it again.

#include <dlfcn.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>

typedef const void *Any;
typedef int Multiply(Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, uint32_t *, Any, Any, Any, size_t, Any);

static void flip(uint32_t *on_device) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*wait)(void) = dlsym(driver, "cuCtxSynchronize");
    int (*copy)(void *, const void *, size_t) = dlsym(driver, "cuMemcpy");
    uint32_t word;
    wait();
    copy(&word, on_device, sizeof word);
    word ^= 1u << BIT;
    copy(on_device, &word, sizeof word);
    wait();
}

int cublasLtMatmul(Any handle, Any operation, Any alpha, Any a, Any a_layout, Any b, Any b_layout, Any beta, Any c,
                   Any c_layout, uint32_t *output, Any output_layout, Any algorithm, Any workspace,
                   size_t workspace_bytes, Any stream) {
    static int calls;
    Multiply *multiply = dlsym(dlopen(REAL, RTLD_NOW), __func__);
    int status = multiply(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, output, output_layout,
                          algorithm, workspace, workspace_bytes, stream);
    if (++calls == CALL && open(STRUCK, O_CREAT | O_EXCL | O_CLOEXEC, 0600) >= 0) flip(output + WORD);
    return status;
}
