// A stand-in for libamdhip64 with three GPUs: two of gfx942, then one of gfx1100. It records calls and runs no kernel.
// Its devices' memory is the host's, so copies are real. It enforces the runtime's rules on devices, grids and capture.
// The last part stands in for libhiprtc.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONFIGURATION = 9, INVALID_DEVICE = 101, INVALID_IMAGE = 200, CAPTURE_UNSUPPORTED = 900 };
enum { LOG_LENGTH = 64, PARAMS_BYTES = 4096, RELAXED = 2, HOST_TO_DEVICE = 1, DEFAULT_KIND = 4, AMDGPU_MACHINE = 224 };

typedef struct { uint32_t grid[3], block[3], shared_bytes, device; uint64_t stream; uint8_t params[PARAMS_BYTES]; } Launch;
Launch launches[LOG_LENGTH];
uint8_t upload[1 << 16];
int64_t launch_count, params_bytes, live_objects, next_status, last_error, capturing_stream, upload_stream, is_full, flush_count;
static __thread int current, capture_mode;

// Handles do not fit 32 bits, so that one which is passed as an int fails.
static const uint64_t FIRST_MODULE = 0x7700000000;

static int fail(int status) { return last_error = status; }
static int is_forbidden(void) { return capturing_stream && capture_mode != RELAXED; }

int hipInit(unsigned flags) { return 0; }
int hipRuntimeGetVersion(int* version) { *version = 60342134; return 0; }
int hipGetLastError(void) { int status = last_error; last_error = 0; return status; }
const char* hipGetErrorName(int status) { return status == 700 ? "hipErrorIllegalAddress" : "hipErrorUnknown"; }
const char* hipGetErrorString(int status) { return "a made-up failure"; }

int hipGetDeviceCount(int* count) { *count = 3; return 0; }
int hipGetDevice(int* device) { *device = current; return 0; }
int hipSetDevice(int device) { return device < 3 ? (current = device, 0) : fail(INVALID_DEVICE); }
int hipDeviceGetName(char* name, int size, int device) { strncpy(name, device < 2 ? "AMD Instinct MI300X" : "AMD Radeon", size); return 0; }
int hipDeviceTotalMem(size_t* bytes, int device) { *bytes = 192ull << 30; return 0; }
int hipGetDevicePropertiesR0600(char* properties, int device) {
  hipDeviceGetName(properties, 256, device);
  strcpy(properties + 1160, device < 2 ? "gfx942:sramecc+:xnack-" : "gfx1100");
  return 0;
}
int hipDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 19 ? 4 << 20 : attribute == 63 ? 304 : attribute == 74 ? 65536 : 0;
  return *value ? 0 : fail(INVALID_VALUE);
}

int hipStreamIsCapturing(int64_t stream, int* status) { *status = stream == capturing_stream; return 0; }
int hipThreadExchangeStreamCaptureMode(int* mode) { int old = capture_mode; capture_mode = *mode; *mode = old; return 0; }
int hipStreamSynchronize(int64_t stream) { return is_forbidden() ? fail(CAPTURE_UNSUPPORTED) : 0; }
int hipStreamCreateWithFlags(uint64_t* stream, unsigned flags) { *stream = FIRST_MODULE - 1; live_objects++; return 0; }
int hipStreamDestroy(uint64_t stream) { live_objects--; return 0; }

int hipModuleLoadData(uint64_t* module, const uint8_t* image) {
  if (is_forbidden()) return fail(CAPTURE_UNSUPPORTED);
  *module = FIRST_MODULE + current;
  return memcmp(image, "\177ELF", 4) || image[18] != AMDGPU_MACHINE ? fail(INVALID_IMAGE) : 0;
}
int hipModuleGetFunction(uint64_t* function, uint64_t module, const char* name) { *function = module; return 0; }
int hipModuleLaunchKernel(uint64_t function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y, unsigned threads_z,
                          unsigned shared_bytes, uint64_t stream, void** params, void** extra) {
  if (next_status) return fail(next_status);
  if (function != FIRST_MODULE + current) return fail(INVALID_DEVICE);
  if ((uint64_t)x * threads_x >> 32 || threads_x > 1024 || shared_bytes > 65536 || extra) return fail(INVALID_CONFIGURATION);
  Launch* launch = &launches[launch_count++ % LOG_LENGTH];
  *launch = (Launch){{x, y, z}, {threads_x, threads_y, threads_z}, shared_bytes, current, stream};
  memcpy(launch->params, params[0], params_bytes);
  return 0;
}

int hipMalloc(void** address, size_t bytes) {
  if (is_forbidden() || is_full) return fail(is_full ? OUT_OF_MEMORY : CAPTURE_UNSUPPORTED);
  *address = malloc(bytes), live_objects++;
  return 0;
}
int hipFree(void* address) { free(address), live_objects--; return 0; }
int hipMallocAsync(void** address, size_t bytes, int64_t stream) { return stream && stream == capturing_stream ? fail(INVALID_VALUE) : hipMalloc(address, bytes); }
int hipFreeAsync(void* address, int64_t stream) { return hipFree(address); }
int hipMemcpyWithStream(void* to, const void* from, size_t bytes, int kind, int64_t stream) {
  memcpy(to, from, bytes), memcpy(upload, from, bytes), upload_stream = stream;
  return kind == HOST_TO_DEVICE ? 0 : fail(INVALID_VALUE);
}
int hipMemcpy2DAsync(char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width, size_t rows, int kind, int64_t stream) {
  if (kind != DEFAULT_KIND || width > to_pitch || width > from_pitch) return fail(INVALID_VALUE);
  for (size_t row = 0; row < rows; row++) memcpy(to + row * to_pitch, from + row * from_pitch, width);
  return 0;
}
int hipMemcpyAsync(char* to, const char* from, size_t bytes, int kind, int64_t stream) { return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream); }
int hipMemsetAsync(void* address, int value, size_t bytes, int64_t stream) { flush_count++; return 0; }

// An event holds the number of launches before it, and each launch takes a quarter of a millisecond.
int hipEventCreate(void** event) { return hipMalloc(event, sizeof(int64_t)); }
int hipEventDestroy(void* event) { return hipFree(event); }
int hipEventRecord(int64_t* event, int64_t stream) { *event = launch_count; return 0; }
int hipEventSynchronize(void* event) { return 0; }
int hipEventElapsedTime(float* milliseconds, int64_t* start, int64_t* stop) { *milliseconds = 0.25f * (*stop - *start); return 0; }

// ---- A program's code is its first option and then its source. A source that starts with '!' is its own error log.

const char* hiprtcGetErrorString(int status) { return "HIPRTC_ERROR_COMPILATION"; }
int hiprtcCreateProgram(char** program, const char* source, const char* name, int count, void* headers, void* names) {
  return hipMalloc((void**)program, strlen(source) + 256) || !strcpy(*program, source);
}
int hiprtcDestroyProgram(char** program) { return hipFree(*program); }
int hiprtcCompileProgram(char* program, int count, const char** options) {
  if (*program == '!') return 6;
  memmove(program + strlen(options[0]), program, strlen(program) + 1), memcpy(program, options[0], strlen(options[0]));
  return 0;
}
int hiprtcGetCodeSize(char* program, size_t* size) { *size = strlen(program); return 0; }
int hiprtcGetCode(char* program, char* code) { memcpy(code, program, strlen(program)); return 0; }
int hiprtcGetProgramLogSize(char* program, size_t* size) { *size = *program == '!' ? strlen(program) : 0; return 0; }
int hiprtcGetProgramLog(char* program, char* log) { return hiprtcGetCode(program, log); }
