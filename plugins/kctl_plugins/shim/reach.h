// The memory that a launch can reach: by its arguments, by name, and by pointers that are stored there.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <deque>
#include <set>

#include "replayer.h"

namespace kctl {

// A part of an allocation, from one argument's pointer to the next.
struct Window {
  Range range, allocation;
  bool is_managed;
  int argument = -1;  // -1 where no argument points to its start.
  size_t offset = 0;  // Of the pointer within its argument.
};

// The first bytes behind a pointer into the program's ordinary memory. Kernels mostly get such a pointer for a
// functor passed by reference, or for cuBLAS's alpha, and never write there. Its extent is unknown.
struct PageableHead {
  size_t argument;
  u64 address;
  std::array<char, 32> bytes{};

  // False if nothing is mapped there.
  bool read() {
    iovec to{bytes.data(), bytes.size()};
    const size_t in_page = std::min<size_t>(bytes.size(), 4096 - address % 4096);
    iovec from{reinterpret_cast<void*>(address), in_page};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0;
  }
};

class Reach {
 public:
  std::vector<Window> windows;
  // Other memory, which is not put back. If it changes, the launch is not replayed.
  std::vector<Range> elsewhere;
  // The first bytes behind each pointer argument, which may be a tensor map.
  std::map<size_t, std::string> heads;
  // Only where kernels can use such memory.
  std::vector<PageableHead> pageable;

  // The device must be idle. Throws Hindrance.
  Reach(Runtime& runtime, Replayer& replayer, const Launch& launch) : runtime_(runtime), replayer_(replayer) {
    for_each_word(launch, [&](size_t argument, size_t offset, u64 word) {
      follow_argument(argument, offset, word, launch.arguments[argument].size() == 8);
    });
    for (const Range variable : replayer.variables()) reach(variable, variable.start);
    for (unsigned count = 0; !unread_.empty() && count < kMostReads; ++count, unread_.pop_front())
      follow_stored(unread_.front());
    for (const auto& [start, each] : reached_)
      each.home == Home::host ? elsewhere.push_back(each.allocation) : cut(each);
    // Pinned memory that nothing leads to belongs to the program's other threads, and a peer's to the peer.
    for (const Range allocation : runtime.allocations()) {
      if (holder_of(allocation.start)) continue;
      const Home home = replayer.home_of(allocation);
      if (home == Home::device || home == Home::managed) elsewhere.push_back(allocation);
    }
  }

 private:
  // Stored pointers are looked for in this many bytes behind each of this many pointers.
  static constexpr u64 kReadBytes = 4096, kMostReads = 256;
  static constexpr u64 kHeadBytes = 128;

  struct Reached {
    Range allocation;
    Home home;
    std::map<u64, std::pair<int, size_t>> pointers;
  };

  void follow_unallocated(PageableHead head) {
    // A size may happen to equal a low address. The end of a range, as in (begin, end), is harmless.
    if (head.address >> 32 && replayer_.reaches_pageable_memory() && !runtime_.allocation_of(head.address - 1) && head.read())
      pageable.push_back(head);
  }

  void follow_argument(size_t argument, size_t offset, u64 word, bool is_whole) {
    const std::string name = "argument " + std::to_string(argument);
    if (runtime_.is_surface(word)) throw Hindrance(name + " may be a surface, whose memory cannot be saved");
    const std::optional<Range> allocation = runtime_.allocation_of(word);
    if (!allocation && is_whole) follow_unallocated({argument, word});
    if (!allocation) return;
    Reached& reached = reach(*allocation, word);
    if (reached.home == Home::host) throw Hindrance(name + " points to host memory, through which it may talk to the program");
    reached.pointers.try_emplace(word, argument, offset);
    if (is_whole) whole_arguments_.emplace(word, argument);
  }

  Reached* holder_of(u64 address) {
    const auto after = reached_.upper_bound(address);
    Reached* before = after == reached_.begin() ? nullptr : &std::prev(after)->second;
    return before && before->allocation.holds(address) ? before : nullptr;
  }

  Reached& reach(Range allocation, u64 address) {
    Reached* known = holder_of(address);
    Reached& reached = known ? *known : reached_[allocation.start] = {allocation, replayer_.home_of(allocation), {}};
    if (reached.home == Home::peer) throw Hindrance("it can reach memory that is shared with another process or GPU");
    if (reached.home != Home::host && seen_.insert(address).second)
      unread_.push_back({address, std::min(kReadBytes, reached.allocation.end() - address)});
    return reached;
  }

  void follow_stored(Range range) {
    const std::string bytes(reinterpret_cast<const char*>(runtime_.download(range)), range.size);
    for (auto [at, end] = whole_arguments_.equal_range(range.start); at != end; ++at)
      heads[at->second] = bytes.substr(0, kHeadBytes);
    for (u64 at = -range.start % 8; at + 8 <= range.size; at += 8) {
      u64 word;
      std::memcpy(&word, bytes.data() + at, 8);
      if (!replayer_.is_allocated(word)) continue;
      if (const auto allocation = runtime_.allocation_of(word)) reach(*allocation, word);
    }
  }

  void cut(const Reached& reached) {
    const Range whole = reached.allocation;
    Window window{whole, whole, reached.home == Home::managed};
    for (const auto& [address, place] : reached.pointers) {
      window.range.size = address - window.range.start;
      if (window.range.size) windows.push_back(window);
      window = {{address, whole.end() - address}, whole, window.is_managed, place.first, place.second};
    }
    windows.push_back(window);
  }

  Runtime& runtime_;
  Replayer& replayer_;
  std::map<u64, Reached> reached_;
  std::multimap<u64, size_t> whole_arguments_;
  std::set<u64> seen_;
  std::deque<Range> unread_;
};

}  // namespace kctl
