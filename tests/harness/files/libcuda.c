/* A fake libcuda.so.1, with the signatures of cuda.h. It keeps "device" memory on the heap, requires the
 * same call order as the real driver, and computes the result of the doctor's kernel on the CPU.
 * Files in $LAB_FAULTS or /etc/lab inject faults: `cuda-error` holds a status for cuInit, `wrong-result` flips a bit,
 * and `cuda-hang` makes a launch hang. If `launches` exists, each launch appends its devices and uid to it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
static int devices;
static void *current;

static FILE *fault(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("LAB_FAULTS") ?: "/etc/lab", name);
    return access(path, F_OK) ? NULL : fopen(path, mode);
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    FILE *file = fault("cuda-error", "r");
    int status;
    if (file && fscanf(file, "%d", &status) == 1) return status;
    for (devices = 0; visible && (visible = strpbrk(visible, "GM")); visible += 4)
        devices += !strncmp(visible, "GPU-", 4) || !strncmp(visible, "MIG-", 4);
    return flags ? INVALID_VALUE : devices ? SUCCESS : NO_DEVICE;
}

int cuGetErrorName(int status, const char **name) {
    *name = status == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY" : status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return *name ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) { return (*count = devices) ? SUCCESS : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { return (*device = ordinal) < devices ? SUCCESS : INVALID_DEVICE; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 124; return SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = malloc(1); return SUCCESS; }
int cuCtxSetCurrent(void *context) { current = context; return SUCCESS; }
int cuCtxSynchronize(void) { return current ? SUCCESS : INVALID_CONTEXT; }

int cuMemAlloc_v2(unsigned long long *pointer, size_t bytes) {
    *pointer = (uintptr_t)malloc(bytes);
    return cuCtxSynchronize();
}

int cuMemsetD32_v2(unsigned long long pointer, unsigned value, size_t count) {
    while (count--) ((unsigned *)pointer)[count] = value;
    return cuCtxSynchronize();
}

int cuMemcpyDtoH_v2(void *to, unsigned long long from, size_t bytes) {
    memcpy(to, (void *)from, bytes);
    if (fault("wrong-result", "r")) ((char *)to)[bytes / 2] ^= 1;
    return cuCtxSynchronize();
}

int cuModuleLoadData(void **module, const void *image) { *module = strdup(image); return cuCtxSynchronize(); }
int cuModuleGetFunction(void **function, void *module, const char *name) {
    return (*function = strstr(module, name)) ? SUCCESS : NOT_FOUND;
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra) {
    FILE *log = fault("launches", "a");
    if (!function || grid_y * grid_z * block_y * block_z != 1 || block_x > 1024 || shared || stream || extra)
        return INVALID_VALUE;
    if (log) fprintf(log, "%s %d\n", getenv("CUDA_VISIBLE_DEVICES"), getuid()), fclose(log);
    if (fault("cuda-hang", "r")) pause();
    for (unsigned i = 0; i < grid_x * block_x; i++) (*(unsigned **)parameters[0])[i] = i * i;
    return cuCtxSynchronize();
}
