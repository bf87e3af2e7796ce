// A stand-in for libcuda with three GPUs: two of sm_90, then one of sm_80. It records calls and runs no kernel.
// Its devices' memory is the host's, so copies are real.
// It enforces the driver's rules on contexts, grids, alignment and graph capture.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, CAPTURE_UNSUPPORTED = 900 };
enum { LOG_LENGTH = 2048, PARAMS_BYTES = 1024, MODULES = 4096, RELAXED = 2, UNIFIED = 4 };

typedef struct { uint32_t grid[3], block[3], shared_bytes; uint64_t stream; void* attributes; uint32_t count; } Config;
typedef struct { Config config; uint64_t device, module; uint8_t params[PARAMS_BYTES]; } Launch;
typedef struct { uint64_t context; int shared_limit; } Module;
typedef struct {
  uint64_t address, extents[5], strides[4];
  uint16_t box[5];
  uint8_t type, rank, interleave, swizzle, promotion, fill;
} TensorMap;

// The last bytes that were copied to the device, and the stream that did it.
uint8_t upload[1 << 16];
int64_t upload_stream;
Launch launches[LOG_LENGTH];
int64_t launch_count, module_count, encode_count, live_objects, next_status, capturing_stream, waiting_stream, recorded_stream;
int64_t is_full, flush_count, copy_count, copy_stream;
static Module modules[MODULES];
static __thread uint64_t contexts[16];
static __thread int depth, capture_mode;

// Handles do not fit 32 bits, so that one which is passed as an int fails.
static const uint64_t FIRST_CONTEXT = 0x7700000000;

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuGetErrorName(int status, const char** name) { *name = status == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : 0; return 0; }
int cuGetErrorString(int status, const char** text) { *text = "a made-up failure"; return 0; }

int cuDeviceGetCount(int* count) { *count = 3; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return ordinal < 3 ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char* name, int size, int device) { strncpy(name, device < 2 ? "NVIDIA H100" : "NVIDIA A100", size); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = 80ull << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  switch (attribute) {
    case 16: *value = 132; return 0;
    case 38: *value = 50 << 20; return 0;
    case 75: *value = device < 2 ? 9 : 8; return 0;
    case 76: *value = 0; return 0;
    case 97: *value = 232448; return 0;
  }
  return INVALID_VALUE;
}
int cuPointerGetAttribute(int* device, int attribute, uint64_t address) { *device = 1; return attribute != 9; }

int cuDevicePrimaryCtxRetain(uint64_t* context, int device) { *context = FIRST_CONTEXT + device; return 0; }
int cuCtxGetCurrent(uint64_t* context) { *context = contexts[depth]; return 0; }
int cuCtxGetDevice(int* device) { *device = contexts[depth] - FIRST_CONTEXT; return contexts[depth] ? 0 : INVALID_CONTEXT; }
int cuCtxSynchronize(void) { return contexts[depth] ? 0 : INVALID_CONTEXT; }
int cuCtxPushCurrent_v2(uint64_t context) { contexts[++depth] = context; return 0; }
int cuCtxPopCurrent_v2(uint64_t* context) { *context = contexts[depth--]; return 0; }

int cuStreamIsCapturing(int64_t stream, int* status) { *status = stream == capturing_stream; return 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { int old = capture_mode; capture_mode = *mode; *mode = old; return 0; }

int cuModuleLoadData(Module** module, const void* image) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  if (capturing_stream && capture_mode != RELAXED) return CAPTURE_UNSUPPORTED;
  if (memcmp(image, "\177ELF", 4)) return INVALID_VALUE;
  *module = &modules[__sync_fetch_and_add(&module_count, 1) % MODULES];
  **module = (Module){contexts[depth], 48 << 10};
  return 0;
}
int cuModuleUnload(Module* module) { module->context = 0; return 0; }
int cuModuleGetFunction(Module** function, Module* module, const char* symbol) { *function = module; return 0; }
int cuFuncSetAttribute(Module* function, int attribute, int value) { function->shared_limit = value; return attribute != 8; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Module* function, int threads, size_t shared_bytes) {
  *blocks = shared_bytes > 100000 ? 1 : 2;
  return 0;
}

int cuTensorMapEncodeTiled(TensorMap* map, int type, uint32_t rank, uint64_t address, const uint64_t* extents,
                           const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int interleave,
                           int swizzle, int promotion, int fill) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  if ((uintptr_t)map % 64 || address % 16 || rank < 1 || rank > 5) return INVALID_VALUE;
  memset(map, 0, 128);
  *map = (TensorMap){address, {0}, {0}, {0}, type, rank, interleave, swizzle, promotion, fill};
  for (uint32_t i = 0; i < rank; i++) {
    if (!extents[i] || box[i] > 256 || steps[i] != 1 || (i && strides[i - 1] % 16)) return INVALID_VALUE;
    map->extents[i] = extents[i];
    map->box[i] = box[i];
    if (i) map->strides[i - 1] = strides[i - 1];
  }
  encode_count++;
  return 0;
}

int cuLaunchKernelEx(const Config* config, Module* function, void** params, void** extra) {
  if (next_status) return __sync_lock_test_and_set(&next_status, 0);
  if (contexts[depth] != function->context) return INVALID_HANDLE;
  if (config->grid[1] > 65535 || config->grid[2] > 65535 || !config->grid[0] || !config->grid[1] || !config->grid[2]) return INVALID_VALUE;
  if (config->shared_bytes > (uint32_t)function->shared_limit || config->count > 2 || extra) return INVALID_VALUE;
  // The only attributes are programmatic stream serialisation, switched on, and clusters of two.
  for (uint32_t i = 0; i < config->count; i++) {
    const char* attribute = (char*)config->attributes + 72 * i;
    const int is_early = !memcmp(attribute, (int32_t[]){6, 0, 1}, 12), is_paired = !memcmp(attribute, (int32_t[]){4, 0, 2, 1, 1}, 20);
    if (!is_early && !(is_paired && config->grid[0] % 2 == 0)) return INVALID_VALUE;
  }
  Launch* launch = &launches[__sync_fetch_and_add(&launch_count, 1) % LOG_LENGTH];
  launch->config = *config;
  launch->device = contexts[depth] - FIRST_CONTEXT;
  launch->module = function - modules;
  memcpy(launch->params, params[0], PARAMS_BYTES);
  return 0;
}

// An event holds the number of launches before it, and each launch takes a microsecond for each block along x.
static int64_t events[64], event_count;
int cuEventCreate(int64_t** event, unsigned flags) { *event = &events[event_count++ % 64]; live_objects++; return 0; }
int cuEventDestroy_v2(int64_t* event) { live_objects--; return 0; }
int cuEventRecord(int64_t* event, int64_t stream) { *event = launch_count; recorded_stream = stream; return 0; }
int cuEventSynchronize(int64_t* event) { return 0; }
int cuEventElapsedTime_v2(float* milliseconds, int64_t* start, int64_t* stop) {
  *milliseconds = 0;
  for (int64_t i = *start; i < *stop; i++) *milliseconds += launches[i % LOG_LENGTH].config.grid[0] / 1000.0;
  return 0;
}
int cuStreamWaitEvent(int64_t stream, int64_t* event, unsigned flags) { waiting_stream = stream; return 0; }

int cuMemAlloc_v2(void** address, size_t bytes) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  if (capturing_stream && capture_mode != RELAXED) return CAPTURE_UNSUPPORTED;
  if (!bytes) return INVALID_VALUE;
  if (is_full || !(*address = malloc(bytes))) return OUT_OF_MEMORY;
  live_objects++;
  return 0;
}
int cuMemFree_v2(void* address) { free(address); live_objects--; return 0; }
int cuMemsetD8Async(uint8_t* address, uint8_t value, size_t count, int64_t stream) { address[count - 1] = value; flush_count++; return 0; }

typedef struct { size_t x, y; int kind; void* host; char* device; void* array; size_t pitch; } End;
typedef struct { End from, to; size_t width, height; } RowCopy;
int cuMemcpy2DAsync_v2(const RowCopy* copy, int64_t stream) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  for (const End* end = &copy->from; end <= &copy->to; end++)
    if (end->x || end->y || end->kind != UNIFIED || (copy->height > 1 && (end->pitch < copy->width || end->pitch >> 31))) return INVALID_VALUE;
  for (size_t row = 0; row < copy->height; row++)
    memcpy(copy->to.device + row * copy->to.pitch, copy->from.device + row * copy->from.pitch, copy->width);
  copy_count++;
  copy_stream = stream;
  return 0;
}
int cuMemcpyAsync(char* to, char* from, size_t bytes, int64_t stream) {
  return cuMemcpy2DAsync_v2(&(RowCopy){{.kind = UNIFIED, .device = from}, {.kind = UNIFIED, .device = to}, bytes, 1}, stream);
}

int cuStreamCreate(int64_t* stream, unsigned flags) { *stream = 0x5100000000; live_objects++; return flags != 1; }
int cuStreamDestroy_v2(int64_t stream) { live_objects--; return 0; }
int cuStreamSynchronize(int64_t stream) { return (stream && stream == capturing_stream) || capture_mode != RELAXED ? CAPTURE_UNSUPPORTED : 0; }
int cuMemAllocAsync(uint64_t* address, size_t bytes, int64_t stream) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  *address = 1ull << 40;
  live_objects++;
  return 0;
}
int cuMemFreeAsync(uint64_t address, int64_t stream) { live_objects--; return 0; }
int cuMemcpyHtoDAsync_v2(uint64_t address, const void* from, size_t bytes, int64_t stream) {
  if (address != 1ull << 40 || bytes > sizeof upload) return INVALID_VALUE;
  memcpy(upload, from, bytes);
  upload_stream = stream;
  return 0;
}
