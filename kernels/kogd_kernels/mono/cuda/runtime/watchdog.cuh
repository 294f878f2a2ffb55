// Gives every wait of a consumer warp a wall-clock deadline.
//
// A warp that times out does not trap or exit, since its block would hang at the next barrier. It reports where it was,
// skips all later waits, and runs on with wrong numbers to the end of the pass, where its block stops.
#pragma once
#include "runtime/common.cuh"

// `first_stall` is shared by all blocks, so that one deadline ends all waits.
OUT_OF_LINE bool is_overdue(u64 waited_ns, u64 timeout_ns, u32 location, u32* first_stall, int* host_report) {
  if (waited_ns < timeout_ns && !load_relaxed(first_stall)) return false;
  store_to_host(host_report, store_if_zero(first_stall, location));
  // The host must see the report before any token that this warp's wrong numbers lead to.
  fence_host();
  return true;
}

struct Watchdog {
  static constexpr int SPINS_BETWEEN_CHECKS = 256;  // reading the clock is slow

  const Launch& launch;
  u32* first_stall;
  int block, layer = 0, phase = 0;
  int spin_budget = SPINS_BETWEEN_CHECKS;

  DEVICE bool gave_up() const { return spin_budget == 0; }

  // Calls `retry` until `is_ready` holds in all lanes. The caller has made the first attempt, which thus stays out of
  // the loop: the compiler puts a yield into any loop that polls, and that takes some 50 cycles.
  template <class IsReady, class Retry> DEVICE void wait_until(IsReady is_ready, Retry retry) {
    if (__builtin_expect(!warp_any(!is_ready()), true)) return;
    u64 since_ns = 0;
    int spins = spin_budget;
#pragma unroll 1
    do {
      retry();
      if (__builtin_expect(--spins > 0, true)) continue;
      u64 now_ns = wall_clock_ns();
      if (!since_ns) since_ns = now_ns;
      u32 location = (block + 1) << STALL_BLOCK_SHIFT | layer << STALL_LAYER_SHIFT | phase;
      if (warp_any(is_overdue(now_ns - since_ns, launch.stall_timeout_ns, location, first_stall, launch.stall))) {
        spin_budget = 0;
        return;
      }
      spins = SPINS_BETWEEN_CHECKS;
    } while (warp_any(!is_ready()));
  }
};
