#include "common.cuh"

DEVICE bool mbar_try(Mbarrier* b, int parity) {
  unsigned done;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(done) : "r"(smem(b)), "r"(parity) : "memory");
  return done;
}
DEVICE void mbar_wait_in_asm(Mbarrier* b, int parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @p bra DONE; bra AGAIN; DONE: }"
               ::"r"(smem(b)), "r"(parity) : "memory");
}
DEVICE void mbar_expect(Mbarrier* b, int bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(smem(b)), "r"(bytes) : "memory");
}
DEVICE void mbar_inval(Mbarrier* b) { asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(smem(b)) : "memory"); }

enum Flaw { NONE, NO_EMPTY_WAIT, STUCK_PARITY, EARLY_RELEASE, ONE_LANE_RELEASES, SAME_STAGE };

template <Flaw FLAW> DEVICE void ring(const float* in, float* out) {
  __shared__ alignas(128) volatile float s[3][32];
  __shared__ Mbarrier full[3], empty[3];
  if (t < 3) {
    mbar_init(full + t, 1);
    mbar_init(empty + t, FLAW == ONE_LANE_RELEASES ? 1 : 32);
  }
  __syncthreads();
  if (t == 0) {
#pragma unroll 1
    for (int step = 0; step < 10; ++step) {
      if (FLAW != NO_EMPTY_WAIT) mbar_wait_in_asm(empty + step % 3, step / 3 % 2 ^ 1);
      mbar_arrive_expect(full + step % 3, 128);
      bulk_load((float*)s[FLAW == SAME_STAGE ? 0 : step % 3], in + step * 32, 128, full + step % 3);
    }
  } else if (t >= 32) {
#pragma unroll 1
    for (int step = 0; step < 10; ++step) {
      mbar_wait_in_asm(full + step % 3, FLAW == STUCK_PARITY ? 0 : step / 3 % 2);
      if (FLAW == EARLY_RELEASE) mbar_arrive(empty + step % 3);
      out[t] += s[step % 3][lane];
      if (FLAW != EARLY_RELEASE && (FLAW != ONE_LANE_RELEASES || lane == 0)) mbar_arrive(empty + step % 3);
    }
  }
}

// verified
KERNEL(ring_of_three) { ring<NONE>(in, out); }

// failed race recycling
KERNEL(ring_never_waits_for_room) { ring<NO_EMPTY_WAIT>(in, out); }

// failed race
KERNEL(ring_never_flips_its_parity) { ring<STUCK_PARITY>(in, out); }

// failed race
KERNEL(ring_releases_before_reading) { ring<EARLY_RELEASE>(in, out); }

// failed race
KERNEL(ring_released_by_one_lane) { ring<ONE_LANE_RELEASES>(in, out); }

// failed race
KERNEL(ring_fills_one_stage) { ring<SAME_STAGE>(in, out); }

// verified
KERNEL(one_lane_arrives_after_syncwarp) {
  SET_UP(2)
  s[t] = in[t];
  __syncwarp();
  if (lane == 0) mbar_arrive(&b);
  mbar_wait(&b, 0);
  out[t] = s[63 - t];
}

// verified in_step
KERNEL(one_lane_arrives_in_step) {
  SET_UP(2)
  s[t] = in[t];
  if (lane == 0) mbar_arrive(&b);
  if (lane == 0) mbar_wait(&b, 0);
  out[t] = s[63 - t];
}

// failed race
KERNEL(one_lane_waits_for_all) {
  SET_UP(64)
  s[t] = in[t];
  mbar_arrive(&b);
  if (lane == 0) mbar_wait(&b, 0);
  out[t] = s[63 - t];
}

// verified
KERNEL(mbarrier_as_a_block_barrier) {
  SET_UP(64)
  for (int step = 0; step < 5; ++step) {
    s[t] = in[t];
    mbar_arrive(&b);
    mbar_wait(&b, 0);
    out[t] += s[63 - t];
    mbar_arrive(&b);
    mbar_wait(&b, 1);
  }
}

// failed deadlock
KERNEL(too_few_arrivals) {
  SET_UP(65)
  mbar_arrive(&b);
  mbar_wait(&b, 0);
}

// failed recycling
KERNEL(too_many_arrivals) {
  SET_UP(32)
  mbar_arrive(&b);
  mbar_wait(&b, 0);
}

// failed race
KERNEL(wait_on_the_wrong_parity) {
  SET_UP(32)
  if (t >= 32) {
    s[lane] = in[t];
    mbar_arrive(&b);
  } else {
    mbar_wait(&b, 1);
    out[t] = s[lane];
  }
}

// failed recycling
KERNEL(waiter_can_miss_a_phase) {
  SET_UP(1)
  if (t == 0) {
    mbar_arrive(&b);
    mbar_arrive(&b);
  } else if (t == 32) mbar_wait(&b, 0);
}

// failed race
KERNEL(use_races_with_initialisation) {
  __shared__ Mbarrier b;
  if (t == 63) mbar_init(&b, 64);
  mbar_arrive(&b);
  mbar_wait(&b, 0);
}

// failed race
KERNEL(everybody_initialises_differently) {
  __shared__ Mbarrier b;
  mbar_init(&b, 1 + t / 32);
}

// failed barrier_mismatch
KERNEL(never_initialised) {
  __shared__ Mbarrier b;
  mbar_arrive(&b);
}

// failed race
KERNEL(invalidated_while_others_wait) {
  SET_UP(64)
  mbar_arrive(&b);
  mbar_wait(&b, 0);
  if (t == 0) mbar_inval(&b);
}

// verified
KERNEL(invalidated_and_made_again) {
  SET_UP(64)
  mbar_arrive(&b);
  mbar_wait(&b, 0);
  __syncthreads();
  if (t == 0) {
    mbar_inval(&b);
    mbar_init(&b, 1);
    mbar_arrive(&b);
  }
  __syncthreads();
  mbar_wait(&b, 0);
}

// failed race
KERNEL(one_try_is_no_wait) {
  SET_UP(64)
  s[t] = in[t];
  mbar_arrive(&b);
  mbar_try(&b, 0);
  out[t] = s[63 - t];
}

// failed race
KERNEL(wait_that_gives_up) {
  SET_UP(64)
  s[t] = in[t];
  mbar_arrive(&b);
  for (int tries = 0; tries < 3 && !mbar_try(&b, 0); ++tries) {}
  out[t] = s[63 - t];
}

// unknown
KERNEL(work_only_if_one_try_succeeds) {
  SET_UP(64)
  mbar_arrive(&b);
  if (mbar_try(&b, 0)) s[0] = t;
}

// verified
KERNEL(wait_that_backs_off_and_traps) {
  SET_UP(64)
  s[t] = in[t];
  mbar_arrive(&b);
  if (!mbar_try(&b, 0))
    for (int tries = 0; !mbar_try(&b, 0); ++tries) {
      __nanosleep(tries);
      if (tries > 1000000) __trap();
    }
  out[t] = s[63 - t];
}

// verified
KERNEL(wait_by_token) {
  SET_UP(64)
  for (int step = 0; step < 4; ++step) {
    if (step % 2) out[t] += s[63 - t];
    else s[t] = in[t];
    asm volatile("{ .reg .b64 token; .reg .pred p; mbarrier.arrive.shared.b64 token, [%0];"
                 "AGAIN: mbarrier.test_wait.shared.b64 p, [%0], token; @!p bra AGAIN; }" ::"r"(smem(&b)) : "memory");
  }
}

// verified
KERNEL(warp_drops_out) {
  SET_UP(64)
  if (t >= 32) asm volatile("mbarrier.arrive_drop.shared.b64 _, [%0];" ::"r"(smem(&b)) : "memory");
  else
    for (int step = 0; step < 3; ++step) {
      mbar_arrive(&b);
      mbar_wait(&b, step % 2);
    }
}

// verified
KERNEL(two_copies_on_one_barrier) {
  SET_UP(1)
  if (t == 0) mbar_arrive_expect(&b, 256);
  if (lane == 0) bulk_load(S + t, in + t, 128, &b);
  mbar_wait(&b, 0);
  out[t] = s[63 - t];
}

// failed race
KERNEL(expects_only_the_first_copy) {
  SET_UP(1)
  if (t == 0) {
    mbar_arrive_expect(&b, 128);
    bulk_load(S, in, 128, &b);
    bulk_load(S + 32, in, 128, &b);
  }
  mbar_wait(&b, 0);
  out[t] = s[63 - t];
}

// failed recycling
KERNEL(expectation_can_come_too_late) {
  SET_UP(1)
  if (t == 0) {
    mbar_expect(&b, 256);
    bulk_load(S, in, 256, &b);
  }
  __syncwarp();
  if (t == 32) mbar_arrive(&b);
  mbar_wait(&b, 0);
  out[t] = s[t];
}

// failed race
KERNEL(block_barrier_completes_no_bulk_copy) {
  SET_UP(1)
  if (t == 0) {
    mbar_arrive_expect(&b, 256);
    bulk_load(S, in, 256, &b);
  }
  __syncthreads();
  out[t] = s[t];
}

// verified
KERNEL(one_waiter_tells_the_block) {
  SET_UP(1)
  for (int step = 0; step < 3; ++step) {
    if (t == 0) {
      mbar_arrive_expect(&b, 256);
      bulk_load(S, in, 256, &b);
      mbar_wait(&b, step % 2);
    }
    __syncthreads();
    out[t] += s[t];
    __syncthreads();
  }
}

// failed out_of_bounds
KERNEL(bulk_copy_overruns) {
  SET_UP(1)
  if (t == 0) {
    mbar_arrive_expect(&b, 272);
    bulk_load(S, in, 272, &b);
  }
  mbar_wait(&b, 0);
}

// Far more laps than the step limit allows. In lap LATE, the consumer lets go of its stage too early.
template <int LATE> DEVICE void long_ring(const float* in, float* out, int laps) {
  __shared__ alignas(128) volatile float s[3][32];
  __shared__ Mbarrier full[3], empty[3];
  if (t < 3) mbar_init(full + t, 1), mbar_init(empty + t, 32);
  __syncthreads();
  int stage = 0, parity = 0;
  if (t != 0 && t < 32) return;
#pragma unroll 1
  for (int step = 0; step < (blockIdx.x ? laps : laps - 1); ++step) {
    if (t == 0) {
      mbar_wait_in_asm(empty + stage, parity ^ 1);
      mbar_arrive_expect(full + stage, 128);
      bulk_load((float*)s[stage], in + step * 32, 128, full + stage);
    } else {
      mbar_wait_in_asm(full + stage, parity);
      if (step == LATE) mbar_arrive(empty + stage);
      out[blockIdx.x * 64 + t] += s[stage][lane];
      if (step != LATE) mbar_arrive(empty + stage);
    }
    if (++stage == 3) stage = 0, parity ^= 1;
  }
}

// verified optimised args=2:1000000 grid=2 max_steps=1000000
KERNEL(ring_of_a_million_laps) { long_ring<-1>(in, out, n); }

// unknown optimised args=2:1000000 grid=2 max_steps=400000
KERNEL(ring_that_goes_wrong_late) { long_ring<900001>(in, out, n); }
