// Each scenario checks its own results, so a replay that leaves a trace makes the program fail.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "kernels.cuh"

namespace {

constexpr int kBlocks = 1024, kCount = kBlocks * 64;

template <typename T>
T* zeros(size_t count) {
  T* made;
  cudaMalloc(&made, count * sizeof(T));
  return cudaMemset(made, 0, count * sizeof(T)), made;
}

template <typename T>
T** pointing_to(T* row) {
  T** rows = zeros<T*>(1);
  return cudaMemcpy(rows, &row, sizeof row, cudaMemcpyHostToDevice), rows;
}

template <typename T>
std::vector<T> read(const T* at, size_t count) {
  std::vector<T> values(count);
  return cudaMemcpy(values.data(), at, count * sizeof(T), cudaMemcpyDeviceToHost), values;
}

void expect(const int* at, size_t count, int value, const char* what) {
  if (read(at, count) != std::vector<int>(count, value)) std::printf("wrong result: %s\n", what), std::exit(9);
}

float* filled() {
  float* x = zeros<float>(kCount);
  return fill<<<kBlocks, 64>>>(x), x;
}

void basics() {
  float *x = filled(), *bins = zeros<float>(4), *y = zeros<float>(64);
  for (int turn = 0; turn < 20; ++turn) {
    tally<<<kBlocks, 64>>>(x, bins);
    after_tally<<<1, 64>>>(bins, y);
    smooth<<<1, 64>>>(y, turn < 10 ? 1 : 3);
  }
}

void steps() {
  int* x = zeros<int>(kCount);
  for (int turn = 0; turn < 5; ++turn) step<<<kBlocks, 64>>>(x), step<<<kBlocks / 2, 128>>>(x);
  expect(x, kCount, 10, "step");
}

void indirect() {
  int *x = zeros<int>(64), *hidden = zeros<int>(64), *count = zeros<int>(1);
  step_rows<<<1, 64>>>(pointing_to(x));
  step_hidden<<<1, 64>>>(-(unsigned long long)hidden);
  tally_rows<<<kBlocks, 64>>>(filled(), Table{1, pointing_to(zeros<float>(4))});
  count_calls<<<1, 1>>>();
  read_calls<<<1, 1>>>(count);
  expect(x, 64, 1, "step_rows"), expect(hidden, 64, 1, "step_hidden"), expect(count, 1, 1, "count_calls");
}

void outside() {
  int *pinned, *shared = zeros<int>(64), *x = zeros<int>(64);
  cudaMallocHost(&pinned, 4), *pinned = 0;
  for_the_host<<<1, 1>>>(pinned);
  cudaIpcMemHandle_t handle;
  cudaIpcGetMemHandle(&handle, shared);
  for_a_peer<<<1, 64>>>(pointing_to(shared));
  ncclDevKernel_Sum<<<1, 64>>>(x);
  expect(shared, 64, 1, "for_a_peer"), expect(x, 64, 1, "nccl"), expect(pinned, 1, 1, "for_the_host");
}

void pageable() {
  static AddOne add;
  int* x = zeros<int>(64);
  by_reference<<<1, 64>>>(x, &add);
  expect(x, 64, 1, "by_reference");
  int is_reachable;
  cuDeviceGetAttribute(&is_reachable, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0);
  if (!is_reachable) return;
  std::vector<int> own(128);
  step_both<<<1, 64>>>(x, own.data()), step_further<<<1, 64>>>(own.data()), cudaDeviceSynchronize();
  if (own != std::vector<int>(128, 1)) std::puts("wrong result: pageable"), std::exit(9);
  std::puts("kernels reach pageable memory");
}

void graph() {
  int* x = zeros<int>(64);
  cudaStream_t stream;
  cudaGraph_t recorded;
  cudaGraphExec_t ready;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  in_a_graph<<<1, 64, 0, stream>>>(x);
  cudaStreamEndCapture(stream, &recorded);
  cudaGraphInstantiate(&ready, recorded, 0);
  for (int turn = 0; turn < 3; ++turn) cudaGraphLaunch(ready, stream);
  expect(x, 64, 3, "in_a_graph");
}

void scratch() {
  const auto fresh = [] { return std::pair(zeros<int>(kBlocks), zeros<int>(kBlocks + 1)); };
  auto [y, order] = fresh();
  order_freed<<<kBlocks, 1>>>(y, order);
  read(y, kBlocks), cudaFree(order);
  std::tie(y, order) = fresh();
  order_read<<<kBlocks, 1>>>(y, order);
  read(y, kBlocks), read(order, kBlocks), cudaFree(order);
  std::tie(y, order) = fresh();
  order_kept<<<kBlocks, 1>>>(y, order);
  std::tie(y, order) = fresh();
  nothing_read<<<kBlocks, 1>>>(y, order);
  cudaFree(order), cudaFree(y);
}

void oddities() {
  int* x = zeros<int>(64);
  idle<<<1, 64>>>(x, 0);
  for (int turn = 0; turn < 6; ++turn) idle_at_first<<<1, 64>>>(zeros<int>(64), turn == 5 ? 64 : 0);
  add_ones<<<4, 64>>>(zeros<float>(1));
  LONG_NAMED(40)<<<1, 64>>>(x), LONG_NAMED(41)<<<1, 64>>>(x), LONG_NAMED(300)<<<1, 64>>>(x);
  too_wide<<<1, 2048>>>(x);
  expect(x, 64, 3, "Kernel");
}

void tensor_map() {
  CUtensorMap map;
  const cuuint64_t size = 1024, stride = 0;
  const cuuint32_t box = 32, one = 1;
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, zeros<float>(size), &size, &stride, &box, &one,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  load_box<<<1, 32>>>(map, zeros<float>(32));
}

// The threads share one allocation, so a replay could undo another thread's work.
void threads() {
  int* x = zeros<int>(4 * 1024);
  std::vector<std::thread> all;
  for (int part = 0; part < 4; ++part)
    all.emplace_back([=] {
      for (int blocks = 1; blocks <= 16; ++blocks) step<<<16, 64, 16 * (4 * blocks + part)>>>(x + 1024 * part);
    });
  for (std::thread& each : all) each.join();
  expect(x, 4 * 1024, 16, "threads");
}

void handshake() {
  int *flag, *x = zeros<int>(64);
  cudaMallocHost(&flag, 4), *flag = 0;
  step<<<1, 64>>>(x), cudaDeviceSynchronize();  // Loading a kernel may wait for the device.
  wait_for_host<<<1, 1>>>(flag);
  step<<<2, 32>>>(x);
  *flag = 1;
  expect(x, 64, 2, "handshake");
}

const std::map<std::string, void (*)()> scenarios = {
    {"basics", basics}, {"steps", steps}, {"indirect", indirect}, {"outside", outside}, {"graph", graph},
    {"scratch", scratch}, {"oddities", oddities}, {"tensor_map", tensor_map}, {"threads", threads}, {"handshake", handshake},
    {"pageable", pageable},
    {"fault", [] { broken<<<1, 1>>>(nullptr); }},
    {"abort", [] { cudaDeviceSynchronize(), std::abort(); }},
    {"hang", [] { fork(), std::printf("hanging as %d\n", getpid()), std::fflush(stdout), sleep(200); }}};

}  // namespace

extern "C" int play(const char* name) { return scenarios.at(name)(), cudaDeviceSynchronize(); }

int main(int count, char** names) {
  for (int at = 1; at < count; ++at)
    if (play(names[at])) return std::printf("%s failed\n", names[at]), 8;
  std::puts("all results are right");
}
