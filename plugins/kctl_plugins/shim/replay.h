// Runs a launch again from the same memory, beside competing work, and compares the bits.
// The program's own launch comes first, and its result is what the program goes on with.
#pragma once

#include "backup.h"
#include "reach.h"
#include "watch.h"

namespace kctl {

// A replay did not end, or failed, so the program's memory cannot be put right.
struct ReplayFault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A window that the launch, or a replay of it, wrote.
struct Output {
  Window window;
  Range differing;        // From the first byte in which a replay differed to the last. Empty if none did.
  std::string got, want;  // The first eight bytes that differed, in the replay and in the program's launch.
};

struct Replays {
  unsigned count = 0;
  bool had_competition = false, had_pageable_pointers = false;
  std::vector<Output> outputs;
};

class Replay {
 public:
  // Before the program's launch, with the device idle. Throws Hindrance.
  Replay(Runtime& runtime, Replayer& replayer, const Launch& launch)
      : runtime_(runtime), replayer_(replayer), reach_(runtime, replayer, launch), before_(sums()) {
    for (const Range range : reach_.elsewhere) elsewhere_.emplace_back(runtime, range, false);
    std::vector<Range> ranges;
    for (const Window& window : reach_.windows) ranges.push_back(window.range);
    inputs_.emplace(runtime, replayer, ranges);
    // Last, since the shim's own allocations may lie next to them.
    for (PageableHead& head : reach_.pageable) head.read();
  }

  const std::map<size_t, std::string>& heads() const { return reach_.heads; }

  // Once the program's launch has ended, which took `seconds`. Throws Hindrance or ReplayFault.
  Replays run(double seconds, double deadline, double patience) {
    for (const PageableHead& before : reach_.pageable)
      if (PageableHead after = before; !after.read() || after.bytes != before.bytes) throw may_write(before);
    for (Watch& watch : elsewhere_)
      if (watch.changed())
        throw Hindrance("memory that its arguments do not lead to changed while it ran, and cannot be put back");
    const Sums first = sums();
    if (first == before_ && !reach_.pageable.empty()) throw may_write(reach_.pageable.front());
    Backup result(runtime_, replayer_, differences(before_, first));
    Replays replays;
    replays.had_pageable_pointers = !reach_.pageable.empty();
    Sums now = first;
    try {
      const double start = seconds_now();
      do {
        for (const Range range : differences(before_, now)) inputs_->restore(range);
        runtime_.synchronize();
        replays.had_competition = replayer_.compete(replays.count++, seconds);
        replayer_.launch_again();
        if (!replayer_.becomes_idle(patience + 10 * seconds)) throw ReplayFault("a replay did not end");
        now = sums();
      } while (now == first && wants_more(replays.count, start, deadline));
      for (size_t at = 0; at < first.size(); ++at)
        if (first[at] != before_[at] || now[at] != first[at])
          replays.outputs.push_back(output(reach_.windows[at], first[at], now[at], result));
      for (const Range range : differences(first, now)) inputs_->restore(range), result.restore(range);
      runtime_.synchronize();
    } catch (const DeviceError& error) {
      throw ReplayFault(std::string("a replay failed: ") + error.what());
    }
    return replays;
  }

 private:
  using Sums = std::vector<std::vector<Sum>>;  // By window and page.
  static constexpr unsigned kFewestReplays = 4, kMostReplays = 16;
  static constexpr double kSecondsForMore = 0.005;

  static Hindrance may_write(const PageableHead& head) {
    return Hindrance("argument " + std::to_string(head.argument) + " points to host memory, which it may write");
  }

  static bool wants_more(unsigned count, double start, double deadline) {
    const double now = seconds_now();
    return now < deadline && (count < kFewestReplays || (count < kMostReplays && now < start + kSecondsForMore));
  }

  Sums sums() {
    Sums all;
    for (const Window& window : reach_.windows) all.push_back(page_sums(runtime_, window.range));
    return all;
  }

  static std::vector<Range> differences(Range window, const std::vector<Sum>& a, const std::vector<Sum>& b) {
    std::vector<Range> runs;
    for (u64 page = 0; page < a.size(); ++page) {
      if (a[page] == b[page]) continue;
      const u64 start = window.start + page * kPageBytes;
      if (runs.empty() || runs.back().end() != start) runs.push_back({start, 0});
      runs.back().size += std::min(kPageBytes, window.end() - start);
    }
    return runs;
  }

  std::vector<Range> differences(const Sums& a, const Sums& b) const {
    std::vector<Range> all;
    for (size_t at = 0; at < a.size(); ++at)
      for (const Range run : differences(reach_.windows[at].range, a[at], b[at])) all.push_back(run);
    return all;
  }

  std::string read(Range range) { return {reinterpret_cast<const char*>(runtime_.download(range)), range.size}; }

  // The page that holds an address: as the replay left it, and as the program's launch did.
  struct Page {
    u64 start;
    std::string got, want;
  };
  Page page_at(Range window, u64 address, const Backup& result) {
    const u64 start = address - (address - window.start) % kPageBytes;
    const u64 size = std::min(kPageBytes, window.end() - start), kept = result.place_of(start);
    return {start, read({start, size}), read({kept ? kept : inputs_->place_of(start), size})};
  }

  Output output(const Window& window, const std::vector<Sum>& first, const std::vector<Sum>& now, const Backup& result) {
    const std::vector<Range> runs = differences(window.range, first, now);
    if (runs.empty()) return {window, {}, "", ""};
    const Page low = page_at(window.range, runs.front().start, result);
    const Page high = page_at(window.range, runs.back().end() - 1, result);
    const u64 begin = std::mismatch(low.got.begin(), low.got.end(), low.want.begin()).first - low.got.begin();
    const u64 end = high.got.rend() - std::mismatch(high.got.rbegin(), high.got.rend(), high.want.rbegin()).first;
    return {window,
            {low.start + begin, high.start + end - (low.start + begin)},
            low.got.substr(begin / 8 * 8, 8),
            low.want.substr(begin / 8 * 8, 8)};
  }

  Runtime& runtime_;
  Replayer& replayer_;
  Reach reach_;
  const Sums before_;
  std::deque<Watch> elsewhere_;
  std::optional<Backup> inputs_;
};

}  // namespace kctl
