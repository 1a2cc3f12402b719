// nvcc builds these into the program, and a host compiler builds their twins for the stand-in.
#include <cuda.h>

#include <utility>

#define HERE (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void fill(float* x) { x[HERE] = (HERE * 7919 % 1013) * 0.37f - 150.1f; }
__global__ void tally(const float* x, float* bins) { atomicAdd(bins + HERE % 4, x[HERE]); }
__global__ void after_tally(const float* bins, float* y) { y[HERE] = 2 * bins[HERE % 4]; }
__global__ void add_ones(float* total) { atomicAdd(total, 1.0f); }
__global__ void step(int* x) { x[HERE] += 1; }
__global__ void in_a_graph(int* x) { x[HERE] += 1; }
__global__ void for_the_host(int* x) { x[HERE] += 1; }
__global__ void for_a_peer(int** peers) { peers[0][HERE] += 1; }
__global__ void ncclDevKernel_Sum(int* x) { x[HERE] += 1; }
struct AddOne { __device__ int operator()(int value) const { return value + 1; } };
__global__ void by_reference(int* x, const AddOne* add) { x[HERE] = (*add)(x[HERE]); }
__global__ void step_both(int* x, int* from_malloc) { x[HERE] += 1, from_malloc[HERE] += 1; }
__global__ void step_further(int* from_malloc) { from_malloc[64 + HERE] += 1; }
__global__ void idle(int* x, int n) { if (HERE < n) x[HERE] = 1; }
__global__ void idle_at_first(int* x, int n) { if (HERE < n) x[HERE] = 1; }
__global__ void too_wide(int* x) { x[HERE] += 1; }
__global__ void broken(int*) { __trap(); }
__global__ void wait_for_host(volatile int* flag) { while (!*flag) {} }

// It races only if it goes round again.
__global__ void smooth(float* y, int rounds) {
  __shared__ float tile[64];
  float v = y[threadIdx.x];
  for (int round = 0; round < rounds; round++) {
    tile[threadIdx.x] = v;
    __syncthreads();
    v = 0.5f * (v + tile[(threadIdx.x + 32) % 64]);
  }
  y[threadIdx.x] = v;
}

__device__ int calls;
__global__ void count_calls() { calls += 1; }
__global__ void read_calls(int* x) { *x = calls; }

struct Table { int size; float** rows; };
__global__ void tally_rows(const float* x, Table table) { atomicAdd(table.rows[0] + HERE % 4, x[HERE]); }
__global__ void step_rows(int** rows) { rows[0][HERE] += 1; }
__global__ void step_hidden(unsigned long long negated) { ((int*)-negated)[HERE] += 1; }

// Each notes the order in which its blocks came.
#define KEEPS_ORDER(name) \
  __global__ void name(int* y, int* order) { y[blockIdx.x] = blockIdx.x + 1, order[1 + atomicAdd(order, 1)] = blockIdx.x; }
KEEPS_ORDER(order_freed)
KEEPS_ORDER(order_read)
KEEPS_ORDER(order_kept)
KEEPS_ORDER(nothing_read)

__global__ void load_box(const __grid_constant__ CUtensorMap map, float* y) {
  alignas(128) __shared__ float box[32];
#ifdef __CUDA_ARCH__
  __shared__ unsigned long long barrier;
  const unsigned at = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(box);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(at) : "memory");
  __syncthreads();
  if (threadIdx.x == 0)
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;"
        "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {0}], [%0];" ::"r"(at),
        "r"(to), "l"(&map) : "memory");
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra again; }" ::"r"(at) : "memory");
#endif
  y[threadIdx.x] = box[threadIdx.x] + 1;
}

namespace library::detail {
template <typename Sequence>
__global__ void Kernel(int* x) { x[HERE] += 1; }
}  // namespace library::detail
#define LONG_NAMED(count) library::detail::Kernel<std::make_index_sequence<count>>
