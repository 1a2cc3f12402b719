// Counts a program's launches, and chooses the samples: those launches that are replayed and proved.
#pragma once

#include <fnmatch.h>

#include <set>
#include <sstream>
#include <tuple>
#include <unordered_map>

#include "journal.h"
#include "runtime.h"

namespace kctl {

using Dim3 = std::array<unsigned, 3>;

inline Json& put(Json& record, const char* key, Dim3 size) { return record.numbers(key, {size[0], size[1], size[2]}); }

struct ScannedLaunch : Launch {
  Dim3 cluster{};  // Zeros unless the launch sets it.
  u64 code = 0;    // Tells apart kernels of one name, as an autotuner makes them.
};

// What is new about a sample. The newer it is, the more of the budget it may use.
enum class Novelty { kernel, shape, arguments };

struct Sample {
  u64 id, shape;
  Novelty novelty;
  bool wants_replay;
  bool is_retry;  // An earlier sample had the same arguments.
};

class Census {
 public:
  explicit Census(Journal& journal) : journal_(journal) {}

  bool wants(const std::string& symbol) {
    std::lock_guard<std::mutex> lock(mutex_);
    return kernel(symbol).is_wanted;
  }

  // `scalars` is a hash of the arguments that are no addresses.
  std::optional<Sample> choose(const ScannedLaunch& launch, size_t scalars) {
    std::lock_guard<std::mutex> lock(mutex_);
    Kernel& known = kernel(launch.symbol);
    const ShapeKey key{launch.grid, launch.block, launch.cluster, launch.shared_bytes, launch.code};
    if (known.shapes.size() == kMostShapes && !known.shapes.count(key)) return pass_over(launch.symbol, known, "shapes");
    const auto [entry, is_new] = known.shapes.try_emplace(key, shapes_.size());
    if (is_new) shapes_.emplace_back();
    Shape& shape = shapes_[entry->second];
    const bool has_new_scalars = !shape.scalars.count(scalars);
    if (has_new_scalars && shape.scalars.size() == kMostSamples) return pass_over(launch.symbol, known, "arguments");
    if (!has_new_scalars && (shape.is_settled || shape.retries == kMostRetries)) return std::nullopt;
    shape.scalars.insert(scalars);
    shape.retries += !has_new_scalars;
    const Novelty novelty = !is_new ? Novelty::arguments : known.shapes.size() > 1 ? Novelty::shape : Novelty::kernel;
    return Sample{samples_++, entry->second, novelty, !shape.differed, !has_new_scalars};
  }

  // Until then, launches with the same arguments are sampled again.
  void settle(const Sample& sample, bool differed = false) {
    std::lock_guard<std::mutex> lock(mutex_);
    shapes_[sample.shape].is_settled = true;
    shapes_[sample.shape].differed |= differed;
  }

  void could_not_read(const std::string& symbol, const std::string& why) {
    std::lock_guard<std::mutex> lock(mutex_);
    pass_over(symbol, kernel(symbol), why);
  }

  void launched(const Launch& launch) {
    count(launch.symbol, launch.grid, launch.block, [](Tally& tally) { ++tally.launches; });
  }

  void ran(const std::string& symbol, Dim3 grid, Dim3 block, u64 nanoseconds, bool in_graph) {
    count(symbol, grid, block, [&](Tally& tally) {
      ++(in_graph ? tally.runs_in_graphs : tally.runs);
      tally.nanoseconds += nanoseconds;
    });
  }

  // Writes what was counted since the last time.
  void flush() {
    std::lock_guard<std::mutex> lock(mutex_);
    for (const auto& [key, tally] : tallies_) {
      Json record = event("tally").text("symbol", std::get<0>(key)->first);
      put(put(record, "grid", std::get<1>(key)), "block", std::get<2>(key));
      record.number("launches", tally.launches).number("runs", tally.runs);
      journal_.write(record.number("runs_in_graphs", tally.runs_in_graphs).number("nanoseconds", tally.nanoseconds));
    }
    tallies_.clear();
  }

 private:
  static constexpr size_t kMostShapes = 256, kMostSamples = 4, kMostRetries = 3;

  using ShapeKey = std::tuple<Dim3, Dim3, Dim3, unsigned, u64>;
  struct Shape {
    std::set<size_t> scalars;
    size_t retries = 0;
    bool is_settled = false, differed = false;
  };
  struct Kernel {
    bool is_wanted = false;
    std::map<ShapeKey, size_t> shapes;
    std::set<std::string> passed_over;
  };
  struct Tally {
    u64 launches = 0, runs = 0, runs_in_graphs = 0, nanoseconds = 0;
  };
  using Kernels = std::unordered_map<std::string, Kernel>;

  // Each pattern is a symbol, or a glob for whole words of a name.
  static bool matches(const std::string& symbol) {
    const std::string patterns = setting("KCTL_SCAN_KERNELS"), name = demangled(symbol);
    const std::string edge = "[!A-Za-z0-9_]", padded = ' ' + (name.empty() ? symbol : name) + ' ';
    std::istringstream lines(patterns);
    for (std::string pattern; std::getline(lines, pattern);) {
      if (pattern == symbol || !fnmatch(('*' + edge + pattern + edge + '*').c_str(), padded.c_str(), 0)) return true;
      // A symbol may be too long to demangle.
      if (name.empty() && symbol.find(std::to_string(pattern.size()) + pattern) != symbol.npos) return true;
    }
    return patterns.empty();
  }

  Kernel& kernel(const std::string& symbol) {
    const auto [entry, is_new] = kernels_.try_emplace(symbol);
    if (is_new) {
      entry->second.is_wanted = matches(symbol);
      journal_.write(event("kernel").text("symbol", symbol).flag("wanted", entry->second.is_wanted));
    }
    return entry->second;
  }

  std::optional<Sample> pass_over(const std::string& symbol, Kernel& known, const std::string& why) {
    if (known.passed_over.insert(why).second) journal_.write(event("passed_over").text("symbol", symbol).text("why", why));
    return std::nullopt;
  }

  template <typename Change>
  void count(const std::string& symbol, Dim3 grid, Dim3 block, Change change) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (kernel(symbol).is_wanted) change(tallies_[{&*kernels_.find(symbol), grid, block}]);
  }

  Journal& journal_;
  std::mutex mutex_;
  Kernels kernels_;
  std::vector<Shape> shapes_;
  std::map<std::tuple<const Kernels::value_type*, Dim3, Dim3>, Tally> tallies_;
  u64 samples_ = 0;
};

}  // namespace kctl
