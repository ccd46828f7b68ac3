/* Runs on the AArch64 side: loads ONNX Runtime, and opens and runs sessions on request.
 * autoscan/backends/ort_guest.py is the other end of standard input and output.
 *
 * Usage: server LIBRARY [-- FILE_TO_REMOVE...] */
#include "arm_wire.h"

enum { OPEN = 1, RUN };                    /* requests */
enum { NOTHING, TENSOR, SEQUENCE, MAP };   /* values, numbered as ONNXType */
enum { STRING = 8, API_VERSION = 11, ONLY_FATAL = 4, OPTIMISE_ALL = 99, NOT_IMPLEMENTED = 9 };

/* The wheel has no header. These are positions in OrtApi, which releases only append to. */
enum {
  CreateStatus = 0, GetErrorCode = 1, GetErrorMessage = 2, CreateEnv = 3,
  DisableTelemetryEvents = 6, CreateSessionFromArray = 8, Run = 9, CreateSessionOptions = 10,
  SetOptimizedModelFilePath = 11, SetSessionLogSeverityLevel = 22,
  SetSessionGraphOptimizationLevel = 23, SetIntraOpNumThreads = 24, SessionGetOutputCount = 31,
  SessionGetOutputName = 37, CreateTensorAsOrtValue = 48, GetTensorMutableData = 51,
  GetTensorElementType = 60, GetDimensionsCount = 61, GetDimensions = 62,
  GetTensorTypeAndShape = 65, GetValueType = 67, AllocatorFree = 76,
  GetAllocatorWithDefaultOptions = 78, GetValue = 80, GetValueCount = 81, CreateValue = 82,
  ReleaseStatus = 93, ReleaseSession = 95, ReleaseValue = 96, ReleaseTensorTypeAndShapeInfo = 99,
  ReleaseSessionOptions = 100, GetStringTensorElementLength = 127, GetStringTensorElement = 128,
  FillStringTensorElement = 129, AddSessionConfigEntry = 130, HasValue = 192,
};
/* By ONNXTensorElementDataType. */
static const int BITS[] = {0,  32, 8,   8,  16, 16, 32, 64, 0, 8, 16, 64, 32, 64,
                           64, 128, 16, 8,  8,  8,  8,  4,  4, 4, 2,  2,  8};

/* ---- Calling ONNX Runtime. After an error, the rest of a request's calls do nothing. ---- */

/* Every argument that we pass is a pointer or an integer, and so takes one register. */
typedef void *(*Function)(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t,
                          intptr_t);
static Function *api;
static void *error, *environment, *allocator;

#define WORDS(f, a, b, c, d, e, g, h, i, ...)                                              \
  api[f]((intptr_t)(a), (intptr_t)(b), (intptr_t)(c), (intptr_t)(d), (intptr_t)(e), \
         (intptr_t)(g), (intptr_t)(h), (intptr_t)(i))
#define ORT(...) WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define TRY(...) (!error && !(error = ORT(__VA_ARGS__)))

static void refuse(const char *why) {
  if (!error) error = ORT(CreateStatus, NOT_IMPLEMENTED, why);
}

/* It stands in front of the C library's, to count the threads that a session starts. */
static int threads_started;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *argument) {
  __typeof__(pthread_create) *plain = dlsym(RTLD_NEXT, "pthread_create");
  int status = plain(thread, attributes, start, argument);
  if (!status) __atomic_fetch_add(&threads_started, 1, __ATOMIC_RELAXED);
  return status;
}

/* ---- Memory that lasts until the end of the request. ---- */

typedef struct Block {
  struct Block *next;
  int64_t size;
  char data[];
} Block;
static Block *blocks;

static Block *new_block(int64_t size) {
  Block *block = calloc(1, sizeof *block + size + 1); /* so a text ends with 0 */
  require(block != NULL, "out of memory");
  *block = (Block){blocks, size};
  return blocks = block;
}

static void **new_pointers(int64_t count) { return (void **)new_block(count * 8)->data; }

static void free_blocks(void) {
  for (Block *next; blocks; blocks = next) {
    next = blocks->next;
    free(blocks);
  }
}

/* ---- The wire. ---- */

static Block *get_blob(void) {
  Block *blob = new_block(get_int());
  get(blob->data, blob->size);
  return blob;
}

static void release_all(void **values, int64_t count) {
  for (int64_t i = 0; i < count; i++) ORT(ReleaseValue, values[i]);
}

/* For a tensor of numbers, `sent` gets the bytes that it was filled with. */
static void *get_value(Block **sent) {
  void *value = NULL, *data;
  if (get_int() == SEQUENCE) {
    int64_t count = get_int();
    void **items = new_pointers(count);
    for (int64_t i = 0; i < count; i++) items[i] = get_value(&(Block *){NULL});
    if (!count) refuse("ONNX Runtime's C API cannot pass an empty sequence");
    TRY(CreateValue, items, count, SEQUENCE, &value);
    release_all(items, count);
    return value;
  }
  int64_t type = get_int();
  Block *shape = get_blob();
  TRY(CreateTensorAsOrtValue, allocator, shape->data, shape->size / 8, type, &value);
  if (type == STRING) {
    for (int64_t i = 0, count = get_int(); i < count; i++) {
      Block *text = get_blob();
      if (strlen(text->data) < text->size) refuse("ONNX Runtime's C API ends a string at NUL");
      TRY(FillStringTensorElement, value, text->data, i);
    }
  } else if ((*sent = get_blob())->size && TRY(GetTensorMutableData, value, &data)) {
    memcpy(data, (*sent)->data, (*sent)->size);
  }
  return value;
}

static void put_tensor(void *tensor) {
  void *info = NULL, *data = NULL;
  int type = 0;
  size_t rank = 0, count = 1;
  TRY(GetTensorTypeAndShape, tensor, &info);
  TRY(GetTensorElementType, info, &type);
  TRY(GetDimensionsCount, info, &rank);
  int64_t *shape = (int64_t *)new_pointers(rank);
  TRY(GetDimensions, info, shape, rank);
  ORT(ReleaseTensorTypeAndShapeInfo, info);
  if (type >= sizeof BITS / sizeof *BITS) refuse("an output has a type that autoscan cannot read");
  if (error) return put_int(NOTHING);
  for (size_t axis = 0; axis < rank; axis++) count *= shape[axis];
  put_int(TENSOR);
  put_int(type);
  put_blob(shape, rank * 8);
  if (type != STRING) {
    int has_data = count && TRY(GetTensorMutableData, tensor, &data);
    return put_blob(data, has_data ? (count * BITS[type] + 7) / 8 : 0);
  }
  for (size_t i = 0; i < count; i++) {
    size_t size = 0;
    TRY(GetStringTensorElementLength, tensor, i, &size);
    TRY(GetStringTensorElement, tensor, size, i, data = new_block(size)->data);
    put_blob(data, size);
  }
}

static void put_value(void *value) {
  int is_present = 0, kind = NOTHING;
  size_t count = 0;
  if (value && TRY(HasValue, value, &is_present) && is_present) TRY(GetValueType, value, &kind);
  if (kind == TENSOR) return put_tensor(value);
  if (kind > MAP) refuse("an output is neither a tensor, a sequence nor a map");
  if (kind == NOTHING || !TRY(GetValueCount, value, &count)) return put_int(NOTHING);
  put_int(kind);
  put_int(count);
  for (size_t i = 0; i < count; i++) {
    void *item = NULL;
    TRY(GetValue, value, i, allocator, &item);
    put_value(item);
    ORT(ReleaseValue, item);
  }
}

/* Says whether the request has succeeded so far. */
static int put_status(void) {
  put_int(error ? FAILED : DONE);
  if (!error) return 1;
  const char *message = ORT(GetErrorMessage, error);
  put_int((int)(intptr_t)ORT(GetErrorCode, error));
  put_blob(message, strlen(message));
  ORT(ReleaseStatus, error);
  error = NULL;
  return 0;
}

static void put_file(int file) {
  Block *content = new_block(lseek(file, 0, SEEK_END));
  for (int64_t done = 0, got; done < content->size; done += got) {
    got = pread(file, content->data + done, content->size - done, done);
    require(got > 0, "the optimised model cannot be read");
  }
  put_blob(content->data, content->size);
}

/* ---- Requests. ---- */

static void open_session(void) {
  for (int64_t unused = get_int(); unused; unused--) ORT(ReleaseSession, get_int());
  int64_t threads = get_int(), optimise = get_int(), save = get_int();
  void *options = NULL, *session = NULL;
  TRY(CreateSessionOptions, &options);
  TRY(SetIntraOpNumThreads, options, threads);
  TRY(SetSessionGraphOptimizationLevel, options, optimise ? OPTIMISE_ALL : 0);
  TRY(SetSessionLogSeverityLevel, options, ONLY_FATAL);
  for (int64_t entries = get_int(); entries; entries--) {
    Block *key = get_blob(), *value = get_blob();
    TRY(AddSessionConfigEntry, options, key->data, value->data);
  }
  int file = memfd_create("optimised", 0);
  require(file >= 0, "memfd_create failed");
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  if (save) TRY(SetOptimizedModelFilePath, options, path);
  Block *model = get_blob();
  threads_started = 0;
  TRY(CreateSessionFromArray, environment, model->data, model->size, options, &session);
  ORT(ReleaseSessionOptions, options);
  if (put_status()) {
    put_int((intptr_t)session);
    put_int(threads_started + 1);
    put_file(file);
  }
  close(file);
}

/* Its reply has a second status, for reading the outputs. */
static void run(void) {
  void *session = (void *)get_int(), *data;
  size_t given = get_int(), wanted = 0;
  void **names = new_pointers(given), **inputs = new_pointers(given);
  Block **sent = (Block **)new_pointers(given);
  for (size_t i = 0; i < given; i++) {
    names[i] = get_blob()->data;
    inputs[i] = get_value(&sent[i]);
  }
  TRY(SessionGetOutputCount, session, &wanted);
  void **output_names = new_pointers(wanted), **outputs = new_pointers(wanted);
  for (size_t i = 0; i < wanted; i++)
    TRY(SessionGetOutputName, session, i, allocator, &output_names[i]);
  TRY(Run, session, NULL, names, inputs, given, output_names, wanted, outputs);
  if (put_status()) {
    for (size_t i = 0; i < given; i++) /* whether the run changed it */
      put_int(sent[i] && sent[i]->size && TRY(GetTensorMutableData, inputs[i], &data) &&
              memcmp(data, sent[i]->data, sent[i]->size));
    put_int(wanted);
    for (size_t i = 0; i < wanted; i++) put_value(outputs[i]);
    put_status();
  }
  for (size_t i = 0; i < wanted; i++) ORT(AllocatorFree, allocator, output_names[i]);
  release_all(inputs, given);
  release_all(outputs, wanted);
}

int main(int argc, char **argv) {
  require(argc > 1, "too few arguments");
  open_wire();
  setenv("ORT_DISABLE_TELEMETRY", "1", 1); /* it is read as the library loads */
  void *library = dlopen(argv[1], RTLD_LAZY);
  if (!library) require(0, dlerror());
  for (int next = 3; next < argc; next++) remove(argv[next]);

  const struct {
    Function *(*get_api)(uint32_t version);
    const char *(*get_version)(void);
  } *(*get_base)(void) = dlsym(library, "OrtGetApiBase");
  require(get_base && (api = get_base()->get_api(API_VERSION)), "this is not ONNX Runtime 1.11+");
  TRY(CreateEnv, ONLY_FATAL, "autoscan", &environment);
  TRY(DisableTelemetryEvents, environment);
  TRY(GetAllocatorWithDefaultOptions, &allocator);
  if (error) require(0, ORT(GetErrorMessage, error));

  greet();
  put_blob(get_base()->get_version(), strlen(get_base()->get_version()));
  for (;;) {
    fflush(replies);
    get_int() == OPEN ? open_session() : run();
    free_blocks();
  }
}
