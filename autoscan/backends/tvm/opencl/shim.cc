// The C++ interfaces that TVM needs for a device, each forwarding to a callback in runtime.py.
// Device pointers are opaque handles that Python chooses; nothing here calls OpenCL.
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>

#include <utility>
#include <vector>

namespace {
using namespace tvm;

template <typename... Args>
ffi::Any Python(const std::string& name, Args&&... args) {
  return ffi::Function::GetGlobalRequired("autoscan.opencl." + name)(std::forward<Args>(args)...);
}

int64_t Handle(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

// Memory is freed in destructors, perhaps while an exception unwinds or after Python has shut
// down. So the handles are queued, and handed over with the next allocation.
std::vector<int64_t>& Freed() {
  static auto* handles = new std::vector<int64_t>;
  return *handles;
}

void* Allocate(ffi::Shape shape, DLDataType dtype, ffi::String scope) {
  ffi::Shape freed(std::exchange(Freed(), {}));
  return reinterpret_cast<void*>(Python("allocate", shape, dtype, scope, freed).cast<int64_t>());
}

struct Api : runtime::DeviceAPI {
  void SetDevice(Device) final {}
  void StreamSync(Device, TVMStreamHandle) final {}  // launches and copies block
  void GetAttr(Device device, runtime::DeviceAttrKind kind, ffi::Any* result) final {
    *result = Python("attribute", device.device_id, static_cast<int>(kind));
  }
  void* AllocDataSpace(Device, size_t size, size_t, DLDataType hint) final {
    int64_t width = (hint.bits * hint.lanes + 7) / 8, bytes = size;
    if (width == 0 || bytes % width != 0) return Allocate({bytes}, {kDLUInt, 8, 1}, "global");
    return Allocate({bytes / width}, hint, "global");
  }
  void* AllocDataSpace(Device, int rank, const int64_t* shape, DLDataType dtype,
                       ffi::Optional<ffi::String> scope) final {
    return Allocate(ffi::Shape(shape, shape + rank), dtype, scope.value_or("global"));
  }
  void FreeDataSpace(Device, void* data) final { Freed().push_back(Handle(data)); }
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t size,
                      Device from_device, Device to_device, DLDataType, TVMStreamHandle) final {
    Python("copy", Handle(from), from_offset, from_device.device_type == kDLCPU, Handle(to),
           to_offset, to_device.device_type == kDLCPU, size);
  }
};

struct Kernels : ffi::ModuleObj {
  explicit Kernels(ffi::Map<ffi::String, ffi::Function> kernels) : by_name(std::move(kernels)) {}
  const char* kind() const final { return "opencl"; }
  int GetPropertyMask() const final { return ffi::Module::kRunnable; }
  ffi::Optional<ffi::Function> GetFunction(const ffi::String& name) final {
    return by_name.Get(name);
  }
  ffi::Map<ffi::String, ffi::Function> by_name;
};

void* DeviceApi() {
  static runtime::DeviceAPI* api = new Api;
  return api;
}

ffi::Module NewModule(ffi::Map<ffi::String, ffi::Function> kernels) {
  return ffi::Module(ffi::make_object<Kernels>(std::move(kernels)));
}
}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(device_api, DeviceApi);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(new_module, NewModule);
