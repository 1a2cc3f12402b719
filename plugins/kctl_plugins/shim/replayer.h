// What a scan needs from a vendor, besides a Runtime.
#pragma once

#include <chrono>

#include "runtime.h"

namespace kctl {

// Every method acts on the device of the launch in hand, and may throw DeviceError.
class Replayer {
 public:
  virtual ~Replayer() = default;

  // Waits for all streams, but no longer than this: a kernel may be waiting for the program itself.
  virtual bool becomes_idle(double seconds) = 0;
  // As Runtime::allocation_of, but quick enough for every word of every launch. It may miss variables.
  virtual bool is_allocated(u64 address) = 0;
  virtual Home home_of(Range allocation) = 0;
  // Whether kernels can use memory from malloc, as on Grace Hopper or with HMM.
  virtual bool reaches_pageable_memory() = 0;
  // The variables that the kernel can reach by name.
  virtual std::vector<Range> variables() = 0;
  // Memory for Runtime::release, or 0 if there is no room.
  virtual u64 allocate(u64 size) = 0;
  // Either side may be on the host. It is done by the next Runtime::synchronize.
  virtual void copy(u64 to, u64 from, u64 size) = 0;
  // Starts work that runs beside the next launch for about this long. False if there is no such work.
  virtual bool compete(unsigned turn, double seconds) = 0;
  // Enqueues the launch in hand once more. Its run must not be reported to the scanner.
  virtual void launch_again() = 0;
};

// The launch cannot be replayed safely. The message says why, and completes "not replayed: ".
struct Hindrance : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace kctl
