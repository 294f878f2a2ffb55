// Gives every wait of a worker a wall-clock deadline.
//
// A warp that gives up does not trap or leave, since its block would hang at the next barrier. It reports where it
// was, skips all later waits, and runs on with wrong numbers to the end of the pass, where its block stops.
#pragma once
#include "basics.cuh"

// `first_stall` is shared by all blocks, so that one deadline ends all waits.
OUT_OF_LINE bool is_overdue(u64 waited_ns, u64 timeout_ns, u32 place, u32* first_stall, int* host_report) {
  if (waited_ns < timeout_ns && !peek(first_stall)) return false;
  post_to_host(host_report, post_if_first(first_stall, place));
  // The host must see the report before any token that this warp's wrong numbers lead to.
  fence_host();
  return true;
}

struct Watchdog {
  static constexpr int SPINS_BETWEEN_CHECKS = 256;  // reading the clock is slow

  const Launch& launch;
  u32* first_stall;
  int block, layer = 0, phase = 0;
  int patience = SPINS_BETWEEN_CHECKS;

  DEVICE bool gave_up() const { return patience == 0; }

  // Until `ready` holds in all lanes. The votes let the compiler see that the warp never diverges here.
  template <class Ready> DEVICE void wait_until(Ready ready) {
    u64 since_ns = 0;
#pragma unroll 1
    for (int spins = patience; warp_any(!ready());) {
      if (__builtin_expect(--spins > 0, true)) continue;
      u64 now_ns = wall_clock_ns();
      if (!since_ns) since_ns = now_ns;
      u32 place = (block + 1) << STALL_BLOCK_SHIFT | layer << STALL_LAYER_SHIFT | phase;
      if (warp_any(is_overdue(now_ns - since_ns, launch.stall_timeout_ns, place, first_stall, launch.stall))) {
        patience = 0;
        return;
      }
      spins = SPINS_BETWEEN_CHECKS;
    }
  }
};
