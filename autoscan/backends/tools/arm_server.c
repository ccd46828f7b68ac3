/* Runs on the AArch64 side: loads TVM's runtime, then programs into slots, and runs them on
 * request. autoscan/backends/tvm/arm/guest.py is the other end of standard input and output.
 *
 * Usage: server POOL_SIZE SVE_BYTES LIBRARY... [-- FILE_TO_REMOVE...]
 * Each library depends on those before it. */
#include "arm_wire.h"

#include <sys/prctl.h>
#include <tvm/ffi/c_api.h>

enum { LOAD = 1, RUN, LOAD_WITH_LAST_LIBRARY };         /* requests */
enum { NOTHING, TENSOR, TUPLE, SHAPE, INTEGER, REAL };  /* values */
enum { SVE_SET_VL = 50, SVE_GET_VL, NAIVE_ALLOCATOR = 1, ALIGNMENT = 64, SLOTS = 33 };

static int float_poison, integer_poison;

/* The runtime is chosen at start-up, so its functions are looked up and not linked. */
static void *runtime;

static void *runtime_symbol(const char *name) {
  void *address = dlsym(runtime, name);
  if (!address) require(0, dlerror());
  return address;
}
#define TVM(name) ({ static __typeof__(name) *f; f ? f : (f = runtime_symbol(#name)); })

/* ---- Calling into TVM. After an error, the rest of a request's calls do nothing. ---- */

#define INT(value) ((TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = (value)})
#define TEXT(value) ((TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = (value)})
#define CELL(type, object) ((type *)((TVMFFIObject *)(object) + 1))
#define CALL(function, ...) \
  call(function, (TVMFFIAny[]){__VA_ARGS__}, sizeof((TVMFFIAny[]){__VA_ARGS__}) / sizeof(TVMFFIAny))

static TVMFFIObjectHandle error;

static void check(int status) {
  if (status && !error) TVM(TVMFFIErrorMoveFromRaised)(&error);
}

static TVMFFIAny object(TVMFFIObject *handle) {
  return (TVMFFIAny){.type_index = handle ? handle->type_index : kTVMFFINone, .v_obj = handle};
}

static void release(TVMFFIAny value) {
  if (value.type_index >= kTVMFFIStaticObjectBegin) TVM(TVMFFIObjectDecRef)(value.v_obj);
}

static TVMFFIAny global(const char *name) {
  TVMFFIObjectHandle function = NULL;
  TVM(TVMFFIFunctionGetGlobal)(&(TVMFFIByteArray){name, strlen(name)}, &function);
  require(function != NULL, name);
  return object(function);
}

/* Takes over the reference to `function`. */
static TVMFFIAny call(TVMFFIAny function, TVMFFIAny *arguments, int count) {
  TVMFFIAny result = {0};
  if (!error) check(TVM(TVMFFIFunctionCall)(function.v_obj, arguments, count, &result));
  release(function);
  return result;
}

static TVMFFIAny method(TVMFFIAny module, const char *name) {
  TVMFFIAny function = CALL(global("ffi.ModuleGetFunction"), module, TEXT(name), INT(0));
  require(error || function.type_index == kTVMFFIFunction, name);
  return function;
}

/* Returns the function that had this name. */
static TVMFFIAny replace_global(const char *name, TVMFFISafeCallType function) {
  TVMFFIAny plain = global(name);
  TVMFFIObjectHandle hook;
  check(TVM(TVMFFIFunctionCreate)(NULL, function, NULL, &hook));
  check(TVM(TVMFFIFunctionSetGlobal)(&(TVMFFIByteArray){name, strlen(name)}, hook, 1));
  return plain;
}

static size_t tensor_bytes(const DLTensor *tensor) {
  size_t bits = tensor->dtype.bits * tensor->dtype.lanes;
  for (int axis = 0; axis < tensor->ndim; axis++) bits *= tensor->shape[axis];
  return (bits + 7) / 8;
}

/* ---- Standing between the program and the runtime, to watch memory and to count threads. ---- */

static TVMFFIAny plain_alloc_tensor;

static void *poison(void *data, int type_code, size_t size) {
  int is_integer = type_code == kDLInt || type_code == kDLUInt || type_code == kDLBool;
  return memset(data, is_integer ? integer_poison : float_poison, size);
}

static int poisoned_alloc_tensor(void *self, const TVMFFIAny *arguments, int32_t count,
                                 TVMFFIAny *result) {
  if (TVM(TVMFFIFunctionCall)(plain_alloc_tensor.v_obj, (TVMFFIAny *)arguments, count, result))
    return -1;
  DLTensor *tensor = CELL(DLTensor, result->v_obj);
  poison((char *)tensor->data + tensor->byte_offset, tensor->dtype.code, tensor_bytes(tensor));
  return 0;
}

/* A write past a tensor's end would damage the heap unseen, and kill some later program. */
enum { GUARD_BYTES = 1024, GUARD_FILL = 0x5a, MOST_GUARDS = 256, LARGEST_GUARDED_BYTES = 1 << 22 };
static TVMFFIAny plain_alloc_storage, make_shape, guards[MOST_GUARDS];
static int guard_count;

static TVMFFIAny shape_of(int64_t size) {
  TVMFFIAny shape = {0};
  require(!TVM(TVMFFIFunctionCall)(make_shape.v_obj, &INT(size), 1, &shape), "out of memory");
  return shape;
}

static char *guard_bytes(TVMFFIAny guard) {
  DLTensor *tensor = CELL(DLTensor, guard.v_obj);
  return (char *)tensor->data + tensor->byte_offset;
}

/* Its arguments are the VM, a shape, a device, a type and a scope. */
static int guarded_alloc_storage(void *self, const TVMFFIAny *given, int32_t count,
                                 TVMFFIAny *storage) {
  TVMFFIAny arguments[count];
  memcpy(arguments, given, sizeof arguments);
  TVMFFIShapeCell *shape = CELL(TVMFFIShapeCell, given[1].v_obj);
  int is_bytes = given[1].type_index == kTVMFFIShape && shape->size == 1 &&
                 given[3].type_index == kTVMFFIDataType && given[3].v_dtype.bits == 8;
  int64_t size = is_bytes ? shape->data[0] : -1;
  if (size < 0 || size > LARGEST_GUARDED_BYTES || guard_count == MOST_GUARDS)
    return TVM(TVMFFIFunctionCall)(plain_alloc_storage.v_obj, arguments, count, storage);
  arguments[1] = shape_of(size + GUARD_BYTES);
  int status = TVM(TVMFFIFunctionCall)(plain_alloc_storage.v_obj, arguments, count, storage);
  release(arguments[1]);
  if (status) return status;
  TVMFFIAny view[] = {*storage, INT(size), shape_of(GUARD_BYTES), given[3]}, guard = {0};
  require(!TVM(TVMFFIFunctionCall)(plain_alloc_tensor.v_obj, view, 4, &guard), "no guard fits");
  release(view[2]);
  memset(guard_bytes(guards[guard_count++] = guard), GUARD_FILL, GUARD_BYTES);
  return 0;
}

static void check_guards(void) {
  for (; guard_count; release(guards[--guard_count])) {
    char *bytes = guard_bytes(guards[guard_count - 1]);
    if (error || (bytes[0] == GUARD_FILL && !memcmp(bytes, bytes + 1, GUARD_BYTES - 1))) continue;
    TVM(TVMFFIErrorSetRaisedFromCStr)("RuntimeError", "A kernel wrote past the end of a tensor.");
    check(-1);
  }
}

void *TVMBackendAllocWorkspace(int device_type, int device, uint64_t size, int code, int bits) {
  void *scratch = TVM(TVMBackendAllocWorkspace)(device_type, device, size, code, bits);
  return scratch ? poison(scratch, code, size) : NULL;
}

typedef int (*Task)(int index, void *group, void *closure);
typedef struct {
  Task task;
  void *closure;
} Launch;
static int64_t run_number, threads_seen;

static int counted_task(int index, void *group, void *closure) {
  static __thread int64_t last_counted_in;
  if (last_counted_in != run_number) __atomic_fetch_add(&threads_seen, 1, __ATOMIC_RELAXED);
  last_counted_in = run_number;
  Launch *launch = closure;
  return launch->task(index, group, launch->closure);
}

int TVMBackendParallelLaunch(Task task, void *closure, int count) {
  return TVM(TVMBackendParallelLaunch)(counted_task, &(Launch){task, closure}, count);
}

/* ---- The wire. ---- */

static TVMFFIByteArray get_blob(void) {
  size_t size = get_int();
  void *data;
  require(!posix_memalign(&data, ALIGNMENT, size + 1), "out of memory");
  get(data, size);
  return (TVMFFIByteArray){data, size};
}

static void free_tensor(DLManagedTensor *managed) {
  free(managed->dl_tensor.data);
  free(managed->dl_tensor.shape);
  free(managed);
}

static TVMFFIAny get_tensor(void) {
  TVMFFIByteArray dtype = get_blob(), shape = get_blob(), data = get_blob();
  DLManagedTensor *managed = malloc(sizeof *managed);
  *managed = (DLManagedTensor){
      .dl_tensor = {.data = (void *)data.data, .device = {kDLCPU, 0},
                    .ndim = shape.size / sizeof(int64_t), .shape = (int64_t *)shape.data},
      .deleter = free_tensor,
  };
  check(TVM(TVMFFIDataTypeFromString)(&dtype, &managed->dl_tensor.dtype));
  free((void *)dtype.data);
  TVMFFIObjectHandle tensor = NULL;
  if (!error) check(TVM(TVMFFITensorFromDLPack)(managed, 0, 0, &tensor));
  if (!tensor) free_tensor(managed);
  return object(tensor);
}

/* Reads a count and that many tensors, and calls `function` with them. */
static TVMFFIAny call_with_tensors(TVMFFIAny function) {
  int64_t count = get_int();
  TVMFFIAny *values = calloc(count + 1, sizeof *values);
  for (int64_t i = 0; i < count; i++) values[i] = get_tensor();
  TVMFFIAny result = call(function, values, count);
  for (int64_t i = 0; i < count; i++) release(values[i]);
  free(values);
  return result;
}

static void put_tensor(const DLTensor *tensor) {
  TVMFFIAny name = {0};
  require(!TVM(TVMFFIDataTypeToString)(&tensor->dtype, &name), "an output has no known type");
  if (name.type_index == kTVMFFISmallStr) {
    put_blob(name.v_bytes, name.small_str_len);
  } else {
    put_blob(CELL(TVMFFIByteArray, name.v_obj)->data, CELL(TVMFFIByteArray, name.v_obj)->size);
  }
  release(name);
  put_blob(tensor->shape, tensor->ndim * sizeof(int64_t));
  put_blob((char *)tensor->data + tensor->byte_offset, tensor_bytes(tensor));
}

static void put_value(TVMFFIAny value) {
  int32_t type = value.type_index;
  if (type == kTVMFFITensor) {
    put_int(TENSOR);
    put_tensor(CELL(DLTensor, value.v_obj));
  } else if (type == kTVMFFIArray) {
    TVMFFISeqCell *items = CELL(TVMFFISeqCell, value.v_obj);
    put_int(TUPLE);
    put_int(items->size);
    for (int64_t i = 0; i < items->size; i++) put_value(((TVMFFIAny *)items->data)[i]);
  } else if (type == kTVMFFIShape) {
    TVMFFIShapeCell *shape = CELL(TVMFFIShapeCell, value.v_obj);
    put_int(SHAPE);
    put_blob(shape->data, shape->size * sizeof(int64_t));
  } else if (type == kTVMFFIInt || type == kTVMFFIBool || type == kTVMFFIFloat) {
    put_int(type == kTVMFFIFloat ? REAL : INTEGER);
    put_int(value.v_int64);
  } else {
    put_int(NOTHING);
  }
}

/* Starts a reply, and says whether the request succeeded. */
static int put_status(void) {
  put_int(error ? FAILED : DONE);
  if (!error) return 1;
  TVMFFIErrorCell *cell = CELL(TVMFFIErrorCell, error);
  put_blob(cell->kind.data, cell->kind.size);
  put_blob(cell->message.data, cell->message.size);
  release(object(error));
  error = NULL;
  return 0;
}

/* ---- Requests. ---- */

/* The programs of a batch share one. */
typedef struct {
  TVMFFIAny module;
  int file, users;
  char path[32];
} Library;

typedef struct {
  TVMFFIAny machine;
  Library *library;
} Slot;

static Slot *get_slot(void) {
  static Slot slots[SLOTS];
  uint64_t index = get_int();
  require(index < SLOTS, "there is no such slot");
  return &slots[index];
}

static void leave(Library *library) {
  if (!library || --library->users) return;
  release(library->module);
  /* dlopen knows a library by its path: one that stayed loaded must keep its descriptor. */
  if (!dlopen(library->path, RTLD_LAZY | RTLD_NOLOAD)) close(library->file);
  free(library);
}

static Library *get_library(void) {
  TVMFFIByteArray code = get_blob();
  Library *library = NULL;
  if (code.size) {
    library = malloc(sizeof *library);
    *library = (Library){.file = memfd_create("program", 0), .users = 1};
    require(library->file >= 0, "memfd_create failed");
    for (ssize_t done = 0, wrote; done < (ssize_t)code.size; done += wrote) {
      wrote = write(library->file, code.data + done, code.size - done);
      require(wrote > 0, "out of memory");
    }
    snprintf(library->path, sizeof library->path, "/proc/self/fd/%d", library->file);
    library->module = CALL(global("ffi.Module.load_from_file.so"), TEXT(library->path), TEXT("so"));
  }
  free((void *)code.data);
  return library;
}

static void load(int has_library) {
  static Library *last;
  Slot *slot = get_slot();
  release(slot->machine);
  leave(slot->library);
  if (has_library) {
    leave(last);
    last = get_library();
  }
  TVMFFIByteArray bytecode = get_blob();
  TVMFFIAny module = CALL(global("ffi.Module.load_from_bytes.relax.VMExecutable"),
                          {.type_index = kTVMFFIByteArrayPtr, .v_ptr = &bytecode});
  if ((slot->library = last)) {
    last->users++;
    CALL(global("ffi.ModuleImportModule"), module, last->module);
  }
  free((void *)bytecode.data);
  slot->machine = call(method(module, "vm_load_executable"), NULL, 0);
  release(module);
  /* The pooled allocator would keep a buffer of every size that any program ever asked for. */
  CALL(method(slot->machine, "vm_initialization"), INT(kDLCPU), INT(0), INT(NAIVE_ALLOCATOR));
  put_status();
}

static void use_threads(int64_t count) {
  static int64_t in_use;
  if (count != in_use) CALL(global("runtime.config_threadpool"), INT(1), INT(count));
  in_use = error ? 0 : count;
}

static int do_nothing(int index, void *group, void *closure) { return 0; }

static void run(void) {
  Slot *slot = get_slot();
  use_threads(get_int());
  float_poison = get_int();
  integer_poison = get_int();
  run_number++;
  threads_seen = 0;
  TVMFFIAny result = call_with_tensors(method(slot->machine, "main"));
  check_guards();
  if (put_status()) {
    put_int(threads_seen);
    put_value(result);
  }
  release(result);
}

int main(int argc, char **argv) {
  require(argc > 3, "too few arguments");
  open_wire();
  setenv("TVM_NUM_THREADS", argv[1], 1);
  setenv("TVM_BIND_THREADS", "0", 1);
  setenv("TVM_THREAD_POOL_SPIN_COUNT", "0", 1);
  if (atoi(argv[2])) prctl(SVE_SET_VL, atol(argv[2]), 0L, 0L, 0L); /* later threads inherit it */
  int next = 3;
  for (; next < argc && strcmp(argv[next], "--"); next++)
    if (!(runtime = dlopen(argv[next], RTLD_LAZY | RTLD_GLOBAL))) require(0, dlerror());
  while (++next < argc) remove(argv[next]);

  make_shape = global("ffi.Shape");
  plain_alloc_tensor = replace_global("vm.builtin.alloc_tensor", poisoned_alloc_tensor);
  plain_alloc_storage = replace_global("vm.builtin.alloc_storage", guarded_alloc_storage);
  /* TVM overruns a buffer when a launch has one thread more than the largest before it. */
  use_threads(atoi(argv[1]));
  TVMBackendParallelLaunch(do_nothing, NULL, 0);
  require(!error, "the runtime did not start");

  int sve = prctl(SVE_GET_VL, 0L, 0L, 0L, 0L);
  greet();
  put_int(sve < 0 ? 0 : sve & 0xffff);
  fflush(replies);

  for (;;) {
    int64_t request = get_int();
    request == RUN ? run() : load(request == LOAD);
    fflush(replies);
  }
}
