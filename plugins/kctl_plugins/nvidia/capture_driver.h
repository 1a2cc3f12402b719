// The shims' view of the CUDA driver.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>

#include <set>
#include <string_view>

#include "runtime.h"

// The shim links no driver, so that it builds where there is none. cuda.h renames some calls by macro.
#define KCTL_NAME(call) #call
#define DRIVER(call)                                                                                  \
  ([] {                                                                                               \
    static const auto entry = reinterpret_cast<decltype(&call)>(kctl::driver_entry(KCTL_NAME(call))); \
    return entry;                                                                                     \
  }())
#define CHECKED(call, ...) kctl::check(DRIVER(call)(__VA_ARGS__), " in " #call)

namespace kctl {

inline void* optional_entry(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
  return library ? dlsym(library, name) : nullptr;
}

inline void* driver_entry(const char* name) {
  if (void* entry = optional_entry(name)) return entry;
  throw DeviceError(std::string("the driver has no ") + name +
                    "; capturing needs that of CUDA 12.4 or later");
}

inline std::string error_text(CUresult result) {
  const char* text = nullptr;
  DRIVER(cuGetErrorString)(result, &text);
  return text ? text : "CUDA error " + std::to_string(result);
}

inline void check(CUresult result, const char* place = "") {
  if (result != CUDA_SUCCESS) throw DeviceError(error_text(result) + place);
}

// Calls visit(name, symbol) for each of a cubin's symbols.
template <typename Visit>
void for_each_symbol(std::string_view image, Visit visit) {
  const char* cubin = image.data();
  if (image.size() < sizeof(Elf64_Ehdr) || std::memcmp(cubin, ELFMAG, SELFMAG) != 0) return;
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(cubin);
  if (header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr) > image.size()) return;
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(cubin + header->e_shoff);
  for (const Elf64_Shdr* section = sections; section < sections + header->e_shnum; ++section) {
    if (section->sh_type != SHT_SYMTAB) continue;
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(cubin + section->sh_offset);
    for (size_t i = 0; i < section->sh_size / sizeof(Elf64_Sym); ++i)
      visit(cubin + sections[section->sh_link].sh_offset + symbols[i].st_name, symbols[i]);
  }
}

// String literals, the math library's tables, and the empty objects of Thrust and libcu++. Nothing writes them.
inline bool is_compilers_own(std::string_view name, u64 size) {
  for (const std::string_view prefix : {"$str", "__unnamed_", "__cudart_"})
    if (name.substr(0, prefix.size()) == prefix) return true;
  return size == 1 && name.find("_INTERNAL_") != name.npos;
}

class Driver : public Runtime {
 public:
  AllocationTable table;
  // Unused bytes of an argument may hold these addresses, which the shim left on the program's stack.
  AllocationTable shims_own;

  // A launch may name a context-free CUkernel, whose module is loaded here if it was left for later.
  static CUfunction function_of(CUfunction handle) {
    CUfunction function = nullptr;
    CUmodule module;
    if (DRIVER(cuFuncGetModule)(&module, handle) == CUDA_SUCCESS) return handle;
    CHECKED(cuKernelGetFunction, &function, reinterpret_cast<CUkernel>(handle));
    return function;
  }

  // Arguments come one by one in `parameters`, or packed into a buffer that `extra` names.
  static std::vector<std::string> arguments_of(CUfunction function, void** parameters, void** extra) {
    const char* packed = nullptr;
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2)
      if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = static_cast<const char*>(extra[1]);
    std::vector<std::string> arguments;
    size_t offset, size;
    CUresult result;
    while ((result = DRIVER(cuFuncGetParamInfo)(function, arguments.size(), &offset, &size)) ==
           CUDA_SUCCESS) {
      if (!parameters && !packed)
        throw DeviceError("the launch has no arguments, but its kernel has parameters");
      arguments.emplace_back(
          parameters ? static_cast<const char*>(parameters[arguments.size()]) : packed + offset, size);
    }
    if (result != CUDA_ERROR_INVALID_VALUE) check(result, " in cuFuncGetParamInfo");
    return arguments;
  }

  static std::string device_name() {
    CUdevice device;
    char name[256];
    CHECKED(cuCtxGetDevice, &device);
    CHECKED(cuDeviceGetName, name, sizeof name, device);
    return name;
  }

  // Learns the names of a module's __device__ variables, if it holds a kernel that is wanted.
  template <typename Wants>
  void read_module(std::string_view cubin, Wants wants) {
    std::set<std::string> names;
    bool wanted = false;
    for_each_symbol(cubin, [&](const char* name, const Elf64_Sym& symbol) {
      const int type = ELF64_ST_TYPE(symbol.st_info);
      if (type == STT_FUNC)
        wanted = wanted || wants(name);
      else if (type != STT_SECTION && symbol.st_size && !is_compilers_own(name, symbol.st_size))
        names.insert(name);
    });
    std::lock_guard<std::mutex> lock(mutex_);
    if (wanted) variable_names_.merge(names);
  }

  // Names the kernel that this thread is about to launch.
  void select(CUfunction function) { function_ = function; }

  void add_surface(u64 handle) {
    std::lock_guard<std::mutex> lock(mutex_);
    surfaces_.insert(handle);
  }

  void forget_context(CUcontext context) {
    table.remove_context(context), shims_own.remove_context(context);
    std::lock_guard<std::mutex> lock(mutex_);
    tools_.erase(context);
  }

  void synchronize() override { check(DRIVER(cuCtxSynchronize)()); }

  std::optional<Range> allocation_of(u64 address) override {
    if (const auto known = table.find(address)) return known;
    CUdeviceptr start;
    size_t size;
    if (shims_own.find(address) || DRIVER(cuMemGetAddressRange)(&start, &size, address) != CUDA_SUCCESS) return std::nullopt;
    return Range{start, size};
  }

  std::vector<Range> allocations() override {
    std::vector<Range> ranges = table.of_context(context());
    for (const Range variable : variables()) ranges.push_back(variable);
    return ranges;
  }

  // Those of the selected kernel's module.
  std::vector<Range> variables() {
    std::vector<Range> ranges;
    CUmodule module;
    CHECKED(cuFuncGetModule, &module, function_);
    std::unique_lock<std::mutex> lock(mutex_);
    const std::set<std::string> names = variable_names_;
    lock.unlock();
    for (const std::string& name : names) {
      CUdeviceptr start;
      size_t size;
      if (DRIVER(cuModuleGetGlobal)(&start, &size, module, name.c_str()) == CUDA_SUCCESS)
        ranges.push_back({start, size});
    }
    return ranges;
  }

  const unsigned char* download(Range range) override {
    void* staging = tools().staging;
    CHECKED(cuMemcpy, reinterpret_cast<CUdeviceptr>(staging), range.start, range.size);
    synchronize();
    return static_cast<const unsigned char*>(staging);
  }

  u64 duplicate(Range range) override {
    CUdeviceptr copy;
    if (DRIVER(cuMemAlloc)(&copy, range.size) != CUDA_SUCCESS) return 0;
    CHECKED(cuMemcpy, copy, range.start, range.size);
    synchronize();
    return copy;
  }

  void release(u64 copy) noexcept override { DRIVER(cuMemFree)(copy); }

  bool sum_on_device(Range range, Sum* sums) override {
    Tools& own = tools();
    if (!own.page_sums || !is_local(range.start / kAlignment * kAlignment)) return false;
    constexpr u64 kBytesPerLaunch = kStagingBytes / sizeof(Sum) * kPageBytes;
    for (u64 done = 0; done < range.size; done += kBytesPerLaunch) {
      u64 start = range.start + done, size = std::min(kBytesPerLaunch, range.size - done);
      const unsigned pages = (size + kPageBytes - 1) / kPageBytes;
      void* arguments[] = {&start, &size, &own.staging};
      CHECKED(cuLaunchKernel, own.page_sums, pages, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr);
      synchronize();
      std::memcpy(sums + done / kPageBytes, own.staging, pages * sizeof(Sum));
    }
    return true;
  }

  // The driver refuses to copy these bytes, but a kernel can read them.
  u64 padding_after(Range block) override {
    return block.start % kAlignment == 0 && tools().page_sums && is_local(block.start)
               ? -block.size % kAlignment
               : 0;
  }

  bool is_surface(u64 handle) override {
    std::lock_guard<std::mutex> lock(mutex_);
    return surfaces_.count(handle);
  }

  static CUcontext context() {
    CUcontext current;
    CHECKED(cuCtxGetCurrent, &current);
    return current;
  }

  // One of the shim's kernels, from the PTX file that a variable names. Null if the driver cannot load it.
  static CUfunction load_own(const char* variable, const char* name) {
    const char* ptx = std::getenv(variable);
    CUmodule module;
    CUfunction function = nullptr;
    if (ptx && DRIVER(cuModuleLoad)(&module, ptx) == CUDA_SUCCESS) CHECKED(cuModuleGetFunction, &function, module, name);
    return function;
  }

  static Home home_of(u64 address) {
    unsigned type = 0, managed = 0;
    int owner = -1;
    CUdevice device;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* answers[] = {&type, &managed, &owner};
    CHECKED(cuPointerGetAttributes, 3, asked, answers, address);
    CHECKED(cuCtxGetDevice, &device);
    if (managed) return Home::managed;
    if (type != CU_MEMORYTYPE_DEVICE) return Home::host;
    return owner == device ? Home::device : Home::peer;
  }

 private:
  // Every allocation starts at a multiple of this.
  static constexpr u64 kAlignment = 256;

  struct Tools {
    void* staging = nullptr;
    CUfunction page_sums = nullptr;  // Null if the driver is too old for its PTX.
  };

  // Reading managed memory from a kernel would move it, and another device's may be out of reach.
  static bool is_local(u64 address) { return home_of(address) == Home::device; }

  Tools& tools() {
    const CUcontext current = context();
    std::unique_lock<std::mutex> lock(mutex_);
    Tools& own = tools_[current];
    lock.unlock();
    if (own.staging) return own;
    CHECKED(cuMemHostAlloc, &own.staging, kStagingBytes, CU_MEMHOSTALLOC_DEVICEMAP);
    shims_own.add({reinterpret_cast<u64>(own.staging), kStagingBytes}, current);
    own.page_sums = load_own("KCTL_CAPTURE_SUMS", "kctl_page_sums");
    return own;
  }

  static inline thread_local CUfunction function_ = nullptr;
  std::mutex mutex_;
  std::set<std::string> variable_names_;
  std::set<u64> surfaces_;
  std::map<CUcontext, Tools> tools_;
};

}  // namespace kctl
