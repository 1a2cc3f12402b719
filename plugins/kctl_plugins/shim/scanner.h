// The vendor-neutral part of the scan shim. A vendor's part implements Runtime and Replayer, makes one Scanner
// if Scanner::requested(), and tells it what the program does:
//
//   around a launch              Launching launching(scanner, launch, describe); ...; launching.end(error);
//   around any other call that   scanner.gate.enter(); ...; scanner.gate.leave();
//     touches the device           and first freed(), copying_from() or may_read_anything(), where they apply
//   for every run of a kernel    scanner.census.ran(...), except for the shim's own
//   now and then, and at exit    scanner.census.flush(); scanner.finish(...)
//
// The vendor's part must not report the calls that the shim itself makes.
// kctl_core/workloads/scan/observations.py reads the journal.
#pragma once

#include <atomic>
#include <functional>

#include "census.h"
#include "gate.h"
#include "images.h"
#include "scratch.h"

namespace kctl {

class Scanner {
 public:
  static bool requested() { return std::getenv("KCTL_SCAN_FOLDER") != nullptr; }

  Scanner(Runtime& runtime, Replayer& replayer) : runtime_(runtime), replayer_(replayer) {}

  Journal journal{setting("KCTL_SCAN_FOLDER")};
  Census census{journal};
  Gate gate;

  // The program may free the image once it is loaded.
  Json place_of(std::string_view image) {
    if (const std::optional<Json> linked = place_in_program(image)) return *linked;
    std::lock_guard<std::mutex> lock(mutex_);
    const u64 offset = journal.stored();
    journal.append(image.data(), image.size());
    return place_in_file(journal.data_path().c_str(), offset, image.size());
  }

  void freed(u64 address) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (scratch_) scratch_->freed(address);
  }

  void copying_from(Range source) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (scratch_) scratch_->copied_from(source);
  }

  // Outside the gate.
  void may_read_anything(bool at_exit = false) {
    std::unique_lock<std::mutex> lock(mutex_);
    const std::unique_ptr<ScratchWatch> watch = std::move(scratch_);
    lock.unlock();
    if (watch && watch->was_scratch(at_exit)) journal.write(event("scratch").number("sample", watch->sample));
  }

  // The program launched something whose kernels only the census's runs can name.
  void indirect_launch() {
    if (!indirect_.exchange(true)) journal.write(event("indirect"));
  }

  // The scan cannot be trusted.
  void fail(const std::string& message) { journal.write(event("error").text("message", message)); }

  // `traced` promises that the census was told of every run.
  void finish(bool traced) {
    may_read_anything(true);
    census.flush();
    journal.write(event("end").flag("traced", traced).number("replay_ms", spent_ * 1000));
  }

 private:
  friend class Launching;

  Runtime& runtime_;
  Replayer& replayer_;
  const double budget_ = std::atoll(setting("KCTL_SCAN_BUDGET_MS").c_str()) / 1000.0;
  std::atomic<double> spent_{0};
  std::atomic<bool> indirect_{false};
  std::mutex mutex_;
  std::unique_ptr<ScratchWatch> scratch_;
  // Of launches that had not ended. Freeing their memory would wait for them.
  std::vector<std::unique_ptr<Replay>> abandoned_;
};

// What a vendor knows about a sample. It is asked only for samples.
struct Description {
  std::string device;     // Its name, for people.
  Json resources;         // As kctl_core.compiler.Resources.
  Json code;              // For the vendor's ScanShim.
  std::string hindrance;  // Why it must not be replayed, if the vendor knows a reason.
};

// One launch of a wanted kernel, from just before the runtime's call to just after. Nothing here throws.
class Launching {
 public:
  Launching(Scanner& scanner, ScannedLaunch launch, const std::function<Description()>& describe)
      : scanner_(scanner), launch_(std::move(launch)) {
    try {
      scanner.may_read_anything();
      if ((sample_ = scanner.census.choose(launch_, scalars()))) prepare(describe());
    } catch (const std::exception& error) {
      skip(error.what());
    }
    if (!has_closed_gate_) scanner.gate.enter();
  }

  // `refusal` is the runtime's error if it did not accept the launch. Returns whether it was a sample.
  bool end(const std::string& refusal) {
    if (refusal.empty()) scanner_.census.launched(launch_);
    if (sample_ && !refusal.empty()) outcome_ = outcome("refused").text("message", refusal);
    const std::optional<Replays> replays = replay_ && refusal.empty() ? replay() : std::nullopt;
    replay_.reset();
    if (has_closed_gate_) scanner_.spent_ = scanner_.spent_ + (seconds_now() - start_ - programs_seconds_);
    has_closed_gate_ ? scanner_.gate.open() : scanner_.gate.leave();
    if (replays) conclude(*replays);
    if (outcome_) scanner_.journal.write(*outcome_);
    return sample_.has_value();
  }

 private:
  // The program ends with this status when a replay has spoilt its memory (EX_SOFTWARE).
  static constexpr int kSpoilt = 70;

  // Of addresses, only which of them are equal counts.
  size_t scalars() const {
    std::vector<std::string> masked = launch_.arguments;
    std::map<u64, u64> numbers;
    for_each_word(launch_, [&](size_t argument, size_t offset, u64 word) {
      if (scanner_.replayer_.is_allocated(word))
        std::memcpy(&masked[argument][offset], &numbers.try_emplace(word, ~numbers.size()).first->second, 8);
    });
    std::string all;
    for (const std::string& bytes : masked) all += bytes;
    return std::hash<std::string>()(all);
  }

  // A replay would send or take a second time what the other side expects once.
  bool communicates() const {
    for (const char* library : {"nccl", "rccl", "nvshmem", "rocshmem", "mscclpp"})
      if (strcasestr(launch_.symbol.c_str(), library)) return true;
    return false;
  }

  // A kernel that has not been seen may use all of the budget, a new shape half, and other arguments a quarter.
  double seconds_left() const { return scanner_.budget_ / (1 << int(sample_->novelty)) - scanner_.spent_; }
  double patience() const { return scanner_.budget_ / 4; }

  void prepare(const Description& description) {
    std::vector<std::string> arguments;
    for (const std::string& bytes : launch_.arguments) arguments.push_back(quoted(hex(bytes.data(), bytes.size())));
    Json record = event("sample").number("id", sample_->id).number("shape", sample_->shape);
    record.flag("is_retry", sample_->is_retry);
    put(put(put(record, "grid", launch_.grid), "block", launch_.block), "cluster", launch_.cluster);
    record.text("symbol", launch_.symbol).text("device", description.device).number("shared_bytes", launch_.shared_bytes);
    record.list("arguments", arguments).object("resources", description.resources).object("code", description.code);
    // Outside the gate: this takes Python's lock, which a thread waiting at the gate may hold.
    scanner_.journal.write(record.text("caller", python::caller()));
    is_recorded_ = true;

    if (!sample_->wants_replay) return give_up("");
    if (communicates()) return give_up("it communicates with other processes");
    if (!description.hindrance.empty()) return give_up(description.hindrance);
    if (seconds_left() <= 0) return give_up("the budget was spent");
    start_ = seconds_now();
    if (!(has_closed_gate_ = scanner_.gate.close(patience()))) scanner_.spent_ = scanner_.spent_ + patience();
    if (!has_closed_gate_ || !program_becomes_idle())
      return give_up("earlier work did not end in time, and may be waiting for this launch");
    scanner_.abandoned_.clear();
    replay_ = std::make_unique<Replay>(scanner_.runtime_, scanner_.replayer_, launch_);
    launched_at_ = seconds_now();
  }

  // The program's own work does not count against the budget.
  bool program_becomes_idle() {
    const double start = seconds_now();
    const bool is_idle = scanner_.replayer_.becomes_idle(patience());
    if (is_idle) programs_seconds_ += seconds_now() - start;
    return is_idle;
  }

  std::optional<Replays> replay() {
    try {
      if (!program_becomes_idle()) {
        scanner_.abandoned_.push_back(std::move(replay_));
        return give_up("it did not end in time, and may be waiting for the program"), std::nullopt;
      }
    } catch (const DeviceError& error) {
      return outcome_ = outcome("fault").text("message", error.what()), std::nullopt;
    }
    for (const auto& [argument, bytes] : replay_->heads())
      heads_.text(std::to_string(argument).c_str(), hex(bytes.data(), bytes.size()));
    try {
      return replay_->run(seconds_now() - launched_at_, start_ + programs_seconds_ + seconds_left(), patience());
    } catch (const ReplayFault& error) {
      scanner_.journal.write(outcome("fault").text("message", error.what()));
      scanner_.census.flush();
      std::fflush(stdout);
      std::fprintf(stderr, "kctl: %s, so the program cannot go on\n", error.what());
      _exit(kSpoilt);
    } catch (const std::exception& error) {
      return skip(error.what()), std::nullopt;
    }
  }

  void conclude(const Replays& replays) {
    std::vector<std::string> outputs;
    size_t differing = 0;
    for (const Output& output : replays.outputs) {
      const Window& window = output.window;
      Json record = Json().number("argument", window.argument).number("offset", window.offset);
      if (output.differing.size) {
        ++differing;
        const long long first = output.differing.start - window.range.start;
        record.numbers("differing", {first, first + static_cast<long long>(output.differing.size)});
        record.text("got", hex(output.got.data(), output.got.size()));
        record.text("want", hex(output.want.data(), output.want.size()));
      }
      outputs.push_back(record.str());
    }
    outcome_ = outcome("replayed").number("replays", replays.count).flag("competed", replays.had_competition);
    outcome_->list("outputs", outputs).flag("pageable", replays.had_pageable_pointers);
    // A launch that changed nothing shows little, so a later one is tried.
    if (!outputs.empty()) scanner_.census.settle(*sample_, differing && differing == outputs.size());
    if (!differing || differing == outputs.size()) return;
    auto watch = std::make_unique<ScratchWatch>(sample_->id, replays.outputs);
    std::lock_guard<std::mutex> lock(scanner_.mutex_);
    scanner_.scratch_ = std::move(watch);
  }

  Json outcome(const char* result) const {
    return event("outcome").number("sample", sample_->id).text("result", result).object("heads", heads_);
  }

  // A later launch may fare better.
  void skip(const std::string& reason) {
    if (is_recorded_)
      outcome_ = outcome("skipped").text("message", reason);
    else
      scanner_.fail(reason);
  }

  void give_up(const std::string& reason) {
    skip(reason);
    scanner_.census.settle(*sample_);
  }

  Scanner& scanner_;
  const ScannedLaunch launch_;
  std::optional<Sample> sample_;
  std::unique_ptr<Replay> replay_;
  std::optional<Json> outcome_;
  Json heads_;
  bool is_recorded_ = false, has_closed_gate_ = false;
  double start_ = 0, launched_at_ = 0, programs_seconds_ = 0;
};

}  // namespace kctl
