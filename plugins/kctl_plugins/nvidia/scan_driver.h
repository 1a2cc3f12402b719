// Replays launches through the CUDA driver.
#pragma once

#include <thread>
#include <utility>

#include "capture_calls.h"
#include "replayer.h"

namespace kctl {

// A launch in the driver's own terms. Its pointers last as long as the program's call.
struct DriverLaunch {
  CUfunction handle;
  CUlaunchConfig config;
  std::vector<CUlaunchAttribute> attributes;
  void **arguments, **extra;

  // Others tie the launch to events or to the launches around it, which a replay must leave alone.
  void keep(const CUlaunchAttribute& attribute) {
    constexpr int kPreferredCluster = 11, kSharedCarveout = 14;  // Older headers lack these.
    for (const int kept : {int(CU_LAUNCH_ATTRIBUTE_COOPERATIVE), int(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION),
                           int(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE), kPreferredCluster, kSharedCarveout})
      if (attribute.id == kept) attributes.push_back(attribute);
  }
};

// Memory that another process, or a graphics API, can reach too.
class SharedMemory {
 public:
  void add(Range range) { with_lock([&] { ranges_.push_back(range); }); }

  // A handle may be exported before or after it is mapped.
  void share_handle(u64 handle) {
    with_lock([&] {
      handles_.insert(handle);
      for (const auto& [start, mapping] : mappings_)
        if (mapping.handle == handle) ranges_.push_back(mapping.range);
    });
  }
  void release_handle(u64 handle) { with_lock([&] { handles_.erase(handle); }); }
  void map(Range range, u64 handle) {
    with_lock([&] {
      mappings_[range.start] = {range, handle};
      if (handles_.count(handle)) ranges_.push_back(range);
    });
  }

  void remove(Range range) {
    with_lock([&] {
      const auto overlaps = [&](Range other) { return other.overlaps(range); };
      ranges_.erase(std::remove_if(ranges_.begin(), ranges_.end(), overlaps), ranges_.end());
      mappings_.erase(mappings_.lower_bound(range.start), mappings_.lower_bound(range.end()));
    });
  }

  bool overlaps(Range range) {
    std::lock_guard<std::mutex> lock(mutex_);
    return std::any_of(ranges_.begin(), ranges_.end(), [&](Range other) { return other.overlaps(range); });
  }

 private:
  struct Mapping {
    Range range;
    u64 handle;
  };

  template <typename Work>
  void with_lock(Work work) {
    std::lock_guard<std::mutex> lock(mutex_);
    work();
  }

  std::mutex mutex_;
  std::vector<Range> ranges_;
  std::set<u64> handles_;
  std::map<u64, Mapping> mappings_;
};

class DriverReplayer : public Replayer {
 public:
  explicit DriverReplayer(Driver& driver) : driver_(driver) {}

  SharedMemory shared;
  static inline thread_local DriverLaunch* launch = nullptr;

  bool becomes_idle(double seconds) override {
    if (graphs_being_recorded) throw Hindrance("another thread was recording a graph");
    // cuCtxRecordEvent came with CUDA 12.5.
    static const auto record_context = reinterpret_cast<CUresult (*)(CUcontext, CUevent)>(optional_entry("cuCtxRecordEvent"));
    if (record_context) {
      const CUevent event = tools().idle;
      check(record_context(Driver::context(), event));
      const double start = seconds_now();
      for (double waited = 0; DRIVER(cuEventQuery)(event) == CUDA_ERROR_NOT_READY; waited = seconds_now() - start) {
        if (waited > seconds) return false;
        std::this_thread::sleep_for(std::chrono::duration<double>(waited < 0.002 ? 0 : 0.0002));
      }
    }
    driver_.synchronize();
    return true;
  }

  bool is_allocated(u64 address) override { return driver_.table.find(address) || shared.overlaps({address, 1}); }
  Home home_of(Range allocation) override {
    return shared.overlaps(allocation) ? Home::peer : Driver::home_of(allocation.start);
  }
  bool reaches_pageable_memory() override { return tools().reaches_pageable_memory; }
  std::vector<Range> variables() override { return driver_.variables(); }

  u64 allocate(u64 size) override {
    CUdeviceptr start;
    return DRIVER(cuMemAlloc)(&start, size) == CUDA_SUCCESS ? start : 0;
  }
  void copy(u64 to, u64 from, u64 size) override { CHECKED(cuMemcpy, to, from, size); }

  bool compete(unsigned turn, double seconds) override {
    constexpr unsigned kThreadsPerMultiprocessor[] = {128, 1024, 512, 256, 64}, kBlock = 64;
    constexpr double kCyclesPerSecond = 2e9;
    Tools& own = tools();
    // Loading code and allocating may wait for the device, so they come only now that it is idle.
    if (!own.compete) own.compete = Driver::load_own("KCTL_SCAN_COMPETE", "compete");
    if (!own.compete || !(own.ballast || (own.ballast = allocate(kBallastBytes)))) return false;
    driver_.shims_own.add({own.ballast, kBallastBytes}, Driver::context());
    u64 words = kBallastBytes / 8, cycles = std::clamp(2 * seconds, 0.0005, 0.05) * kCyclesPerSecond;
    void* arguments[] = {&own.ballast, &words, &cycles};
    const unsigned blocks = own.multiprocessors * kThreadsPerMultiprocessor[turn % 5] / kBlock;
    return DRIVER(cuLaunchKernel)(own.compete, blocks, 1, 1, kBlock, 1, 1, 0, own.streams[1], arguments, nullptr) ==
           CUDA_SUCCESS;
  }

  void launch_again() override {
    CUlaunchConfig config = launch->config;
    config.hStream = tools().streams[0];
    config.attrs = launch->attributes.data();
    config.numAttrs = launch->attributes.size();
    CHECKED(cuLaunchKernelEx, &config, launch->handle, launch->arguments, launch->extra);
  }

  // Replays and competing work have streams of their own.
  bool is_own(const Run& run) {
    std::lock_guard<std::mutex> lock(mutex_);
    return own_streams_.count({run.contextId, run.streamId});
  }

  void forget_context(CUcontext context) {
    std::lock_guard<std::mutex> lock(mutex_);
    tools_.erase(context);
  }

 private:
  static constexpr u64 kBallastBytes = 16 << 20;

  struct Tools {
    CUevent idle = nullptr;
    CUstream streams[2] = {};
    CUfunction compete = nullptr;  // Null if the driver is too old for its PTX.
    u64 ballast = 0;
    int multiprocessors = 0, reaches_pageable_memory = 0;
  };

  Tools& tools() {
    const CUcontext context = Driver::context();
    std::unique_lock<std::mutex> lock(mutex_);
    Tools& own = tools_[context];
    lock.unlock();
    if (own.idle) return own;
    for (CUstream& stream : own.streams) {
      CHECKED(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
      uint32_t context_id, stream_id;
      if (cuptiGetContextId(context, &context_id) || cuptiGetStreamIdEx(context, stream, 0, &stream_id))
        throw DeviceError("CUPTI does not know the shim's stream");
      lock.lock();
      own_streams_.insert({context_id, stream_id});
      lock.unlock();
    }
    CUdevice device;
    CHECKED(cuCtxGetDevice, &device);
    CHECKED(cuDeviceGetAttribute, &own.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    CHECKED(cuDeviceGetAttribute, &own.reaches_pageable_memory, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device);
    CHECKED(cuEventCreate, &own.idle, CU_EVENT_DISABLE_TIMING);
    return own;
  }

  Driver& driver_;
  std::mutex mutex_;
  std::map<CUcontext, Tools> tools_;
  std::set<std::pair<uint32_t, uint32_t>> own_streams_;
};

}  // namespace kctl
