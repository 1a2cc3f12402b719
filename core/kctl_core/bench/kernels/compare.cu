// Whole-array comparisons that send back a few counts. No warp-level operation: any warp size will do.
#include "report.cuh"

constexpr int LANES = 16 / sizeof(Word);
template <class T>
struct alignas(16) Pack {
  T lane[LANES];
};

// `clears` is the quick test of 16-byte loads. Only where it is in doubt does `examine` decide.
template <class Rule, class Want>
__device__ inline void scan(Rule& rule, const Word* got, const Want* want, u64 count) {
  const u64 packs = ((u64)got | (u64)want) % 16 ? 0 : count / LANES;
  for (u64 p = THREAD; p < packs; p += THREADS) {
    const Pack<Word> g = ((const Pack<Word>*)got)[p];
    const Pack<Want> w = ((const Pack<Want>*)want)[p];
    bool fine = true;
#pragma unroll
    for (int k = 0; k < LANES; ++k) fine &= rule.clears(g.lane[k], w.lane[k]);
    if (fine) continue;
#pragma unroll 1
    for (u64 i = p * LANES; i < (p + 1) * LANES; ++i) rule.examine(i, got[i], want[i]);
  }
  for (u64 i = packs * LANES + THREAD; i < count; i += THREADS) rule.examine(i, got[i], want[i]);
}

struct SameBits {
  Judge judge;
  Word poison;
  bool poisoned;

  __device__ bool clears(Word got, Word want) { return got == want; }
  __device__ void examine(u64 index, Word got, Word want) {
    if (got == want) return;
    if (poisoned && got == poison) return judge.seen.unwritten.note(index);
    judge.wrong(index, rank(got) > rank(want) ? rank(got) - rank(want) : rank(want) - rank(got));
  }
};

extern "C" __global__ void compare_bits(const Word* got, const Word* want, u64 count, Report* report, u64 sought,
                                        u64 poisoned, u64 poison) {
  SameBits rule = {{{}, sought}, (Word)poison, poisoned != 0};
  scan(rule, got, want, count);
  rule.judge.add_to(*report);
}

// Counts as `wrong` the elements that are not `word`: the writes into a guard band.
extern "C" __global__ void find_others(const Word* data, u64 count, Report* report, u64 word) {
  Tally others = {};
  for (u64 i = THREAD; i < count; i += THREADS)
    if (data[i] != (Word)word) others.note(i);
  others.add_to(report->wrong);
}

// Counts as `unwritten` the elements that held their poison through two runs with different poisons.
extern "C" __global__ void find_unwritten(const Word* one, const Word* other, u64 count, Report* report,
                                          u64 poison, u64 other_poison) {
  Tally unwritten = {};
  for (u64 i = THREAD; i < count; i += THREADS)
    if (one[i] == (Word)poison && other[i] == (Word)other_poison) unwritten.note(i);
  unwritten.add_to(report->unwritten);
}

#if KCTL_MANTISSA
constexpr double FINITE = 1.7976931348623157e308;

// Double precision is slow on most GPUs, so the quick test is in single wherever that holds the values.
#if KCTL_MANTISSA == 52
typedef double Rough;
__device__ inline Rough roughly(Word word) { return decode(word); }
#else
typedef float Rough;
#if KCTL_MANTISSA == 23
__device__ inline Rough roughly(Word word) { return __uint_as_float(word); }
#elif KCTL_MANTISSA == 7
__device__ inline Rough roughly(Word word) { return __uint_as_float((unsigned)word << 16); }
#elif KCTL_MANTISSA == 10 && defined(__CUDACC_RTC__)
// Decoding by hand would take longer than an H200's memory does.
__device__ inline Rough roughly(Word word) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(word));
  return value;
}
#elif KCTL_FNUZ || KCTL_SCALE
__device__ inline Rough roughly(Word word) { return (Rough)decode(word); }
#else
// A NaN stands for both NaNs and infinities: they all go to `examine`.
__device__ inline Rough roughly(Word word) {
  const unsigned magnitude = word & (unsigned)(SIGN - 1), sign = (word & (unsigned)SIGN) << (32 - BITS);
  const float scale = __uint_as_float(magnitude > (unsigned)LARGEST ? 0x7fc00000u : (254u - BIAS) << 23);
  return __uint_as_float(sign | magnitude << (23 - KCTL_MANTISSA)) * scale;
}
#endif
#endif
__device__ inline Rough roughly(double number) { return (Rough)number; }

struct Close {
  Judge judge;
  double atol, rtol;
  Word poison;
  bool poisoned, equal_nan;
  // A little inside the tolerance, so that rounding can clear nothing that is outside it.
  Rough inner_atol, inner_rtol, rough_error, rough_want;
  double largest_error, largest_want;

  __device__ static double value(Word word) { return decode(word); }
  __device__ static double value(double number) { return number; }

  template <class Want>
  __device__ bool clears(Word got, Want want) {
    const Rough w = roughly(want), size = fabs(w), error = fabs(roughly(got) - w);
    rough_error = fmax(rough_error, error);
    rough_want = fmax(rough_want, size);
    return error < fma(inner_rtol, size, inner_atol) || (sizeof(Want) == sizeof(Word) && error == 0);
  }
  template <class Want>
  __device__ void examine(u64 index, Word got, Want want) {
    const double g = decode(got), w = value(want), error = fabs(g - w);
    largest_error = error > largest_error ? error : largest_error;
    largest_want = fabs(w) > largest_want ? fabs(w) : largest_want;
    if (error <= fma(rtol, fabs(w), atol) && error <= FINITE) return;
    if (poisoned && got == poison) return judge.seen.unwritten.note(index);
    if (g == w || (equal_nan && g != g && w != w)) return;
    if (g != g || w != w) return judge.seen.nan.note(index);
    judge.wrong(index, (u64)__double_as_longlong(error));
  }
};

__device__ inline void keep_larger(u64& bits, double value) {
  const u64 offered = (u64)__double_as_longlong(value);
  if (offered > *(volatile u64*)&bits) atomicMax(&bits, offered);
}

template <class Want>
__device__ inline void compare_close(const Word* got, const Want* want, u64 count, Report* report, Close rule) {
  // Rounding a double reference to single moves it by up to 2^-24 of its size, or 2^-150.
  const bool rounded = sizeof(Want) > sizeof(Rough);
  rule.inner_atol = (Rough)fmin(0.999 * rule.atol - 1e-37, 1e30);
  rule.inner_rtol = (Rough)fmin(0.999 * rule.rtol - (rounded ? 1.2e-7 : 0), 0.5);
  scan(rule, got, want, count);
  rule.judge.add_to(*report);

  // Every thread has these two, so a block agrees on them before one thread touches the report.
  __shared__ u64 largest[2];
  if (threadIdx.x == 0) largest[0] = largest[1] = 0;
  __syncthreads();
  keep_larger(largest[0], fmax(rule.largest_error, (double)rule.rough_error));
  keep_larger(largest[1], fmax(rule.largest_want, (double)rule.rough_want));
  __syncthreads();
  if (threadIdx.x) return;
  keep_larger(report->largest_error, __longlong_as_double((long long)largest[0]));
  keep_larger(report->largest_want, __longlong_as_double((long long)largest[1]));
}

#define COMPARE(name, Want)                                                                               \
  extern "C" __global__ void name(const Word* got, const Want* want, u64 count, Report* report, u64 sought, \
                                  u64 poisoned, u64 poison, u64 equal_nan, double atol, double rtol) {     \
    compare_close(got, want, count, report,                                                               \
                  Close{{{}, sought}, atol, rtol, (Word)poison, poisoned != 0, equal_nan != 0});           \
  }
COMPARE(compare_same, Word)
COMPARE(compare_double, double)

// Counts NaNs as `nan`, and as `wrong` the infinities whose sign is not allowed.
extern "C" __global__ void find_nonfinite(const Word* data, u64 count, Report* report, u64 plus, u64 minus) {
  Tally nans = {}, infinities = {};
  for (u64 i = THREAD; i < count; i += THREADS) {
    const double value = decode(data[i]);
    if (value != value) nans.note(i);
    if ((value > FINITE && !plus) || (value < -FINITE && !minus)) infinities.note(i);
  }
  nans.add_to(report->nan);
  infinities.add_to(report->wrong);
}
#endif
