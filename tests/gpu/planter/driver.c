// Stands in for libcuda, and passes every call on. PTX goes through the program REWRITE first.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NO_BINARY_FOR_GPU = 209, UNKNOWN = 999 };

int cuModuleLoadData(void **module, const void *image) {
    // Machine code cannot be rewritten, so the caller must fall back on its PTX.
    if (!strstr(image, ".target")) return NO_BINARY_FOR_GPU;

    int input = memfd_create("ptx", 0);
    char *command = NULL, *rewritten = NULL;
    if (dprintf(input, "%s", (const char *)image) < 0) return UNKNOWN;
    if (asprintf(&command, "%s </proc/self/fd/%d", REWRITE, input) < 0) return UNKNOWN;
    FILE *output = popen(command, "re");
    size_t room = 0;
    if (!output || getdelim(&rewritten, &room, '\0', output) < 0 || pclose(output)) return UNKNOWN;

    int (*load)(void **, const void *) = dlsym(dlopen(REAL, RTLD_NOW), __func__);
    int status = load(module, rewritten);
    close(input);
    free(command);
    free(rewritten);
    return status;
}
