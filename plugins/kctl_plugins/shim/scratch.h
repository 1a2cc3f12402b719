// Tells scratch space from a result. Memory that differed between replays was scratch if the program freed it
// before anything could read it, and kept or read another output of the same launch, which did repeat.
#pragma once

#include "pools.h"
#include "replay.h"

namespace kctl {

class ScratchWatch {
 public:
  // Inside the launch, whose tensors are still alive. This takes Python's lock.
  ScratchWatch(u64 sample, const std::vector<Output>& outputs) : sample(sample) {
    std::vector<u64> addresses;
    for (const Output& output : outputs) addresses.push_back(output.window.range.start);
    const std::map<u64, Block> pooled = pool_blocks(addresses, "watch_torch");
    for (const Output& output : outputs) {
      const Window& window = output.window;
      const auto block = pooled.find(window.range.start);
      const bool in_pool = block != pooled.end();
      const Range owner = in_pool ? block->second.range : window.allocation;
      // The host reads managed memory unseen.
      const bool may_be_read = output.differing.size && (window.is_managed || output.differing.end() > owner.end());
      buffers_.push_back({owner, window.range.start, in_pool, output.differing.size > 0, may_be_read});
    }
  }

  const u64 sample;

  void freed(u64 address) {
    for (Buffer& buffer : buffers_) buffer.is_freed |= buffer.owner.start == address && !buffer.in_pool;
  }

  void copied_from(Range source) {
    for (Buffer& buffer : buffers_) buffer.is_read |= !buffer.is_freed && buffer.owner.overlaps(source);
  }

  // Before the next launch, or any other call that could read anything; or else at exit. This takes Python's lock.
  bool was_scratch(bool at_exit) const {
    std::vector<u64> addresses;
    for (const Buffer& buffer : buffers_)
      if (buffer.in_pool && !at_exit) addresses.push_back(buffer.address);
    const std::map<u64, Block> held = pool_blocks(addresses, "still_held_by_torch");
    bool has_result = false;
    for (const Buffer& buffer : buffers_) {
      // No answer at all may mean that the pool could not be asked.
      const bool is_freed = buffer.in_pool ? !held.empty() && !held.count(buffer.address) : buffer.is_freed;
      if (buffer.differs && (buffer.is_read || !is_freed)) return false;
      has_result |= !buffer.differs && (buffer.is_read || !(is_freed || at_exit));
    }
    return has_result;
  }

 private:
  struct Buffer {
    Range owner;
    u64 address;
    bool in_pool, differs, is_read, is_freed = false;
  };

  std::vector<Buffer> buffers_;
};

}  // namespace kctl
