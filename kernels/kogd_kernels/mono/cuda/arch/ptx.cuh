// Everything that is particular to the hardware, behind named functions. No other file holds PTX.
#pragma once
#include "generated.cuh"

#define DEVICE __device__ __forceinline__
#define INLINED __attribute__((always_inline))  // for large lambdas: a call would move the roles out of registers
#define OUT_OF_LINE __device__ __noinline__
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1) void
#define KERNEL_ARGUMENT const __grid_constant__
#define HOST_VISIBLE extern "C" __device__

// ---- Threads

// Volatile, or the compiler reads the slow special register again wherever the number is needed.
DEVICE int thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

DEVICE int block_index() { return blockIdx.x; }

// Returns its argument, in a way that the compiler cannot see through.
DEVICE int opaque(int number) {
  asm volatile("mov.u32 %0, %0;" : "+r"(number));
  return number;
}

DEVICE u32 cycle_count() { return clock(); }

DEVICE u64 wall_clock_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  // Through a shuffle, or the compiler derives the address from a slow special register wherever it is needed.
  return (char*)__cvta_shared_to_generic(__shfl_sync(~0u, u32(__cvta_generic_to_shared(bytes)), 0));
}

// Moves registers between warpgroups. All four warps of a warpgroup must make the same call.
template <int COUNT> DEVICE void raise_registers() {
  if constexpr (HAS_TMA) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void lower_registers() {
  if constexpr (HAS_TMA) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }

// A barrier for the block's first THREADS threads.
template <int THREADS> DEVICE void sync_threads() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

template <int THREADS> DEVICE bool sync_threads_any(bool mine) {
  u32 any;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 1, %2, p; selp.u32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(u32(mine)), "n"(THREADS)
               : "memory");
  return any;
}

DEVICE u32 shuffle(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
DEVICE u32 warp_max(u32 value) { return __reduce_max_sync(~0u, value); }
DEVICE bool warp_any(bool mine) { return __any_sync(~0u, mine); }
DEVICE u32 warp_ballot(bool mine) { return __ballot_sync(~0u, mine); }
DEVICE int popcount(u32 word) { return __popc(word); }

// ---- Numbers. An activation, a weight or a cached key is an `Element`: bf16, or fp16 if IS_FLOAT16.

DEVICE u32 bits_of(float value) { return __float_as_uint(value); }
DEVICE float float_of(u32 bits) { return __uint_as_float(bits); }
DEVICE float fast_divide(float dividend, float divisor) { return __fdividef(dividend, divisor); }

DEVICE float fast_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

DEVICE float fast_rsqrt(float value) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// Converts the element in the low half of `bits`.
template <bool IS_HALF = IS_FLOAT16> DEVICE float to_float(u32 bits) {
  if constexpr (!IS_HALF) return float_of(bits << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(Element(bits)));
  return value;
}

template <bool IS_HALF = IS_FLOAT16> DEVICE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (IS_HALF)
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE u32 multiply_bf16_pairs(u32 first, u32 second) {
  u32 pair;
  if constexpr (HAS_TMA)
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(first), "r"(second));
  else  // Adding negative zeros changes nothing.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(first), "r"(second), "r"(0x80008000));
  return pair;
}

DEVICE u32 fma_half_pairs(u32 first, u32 second, u32 addend) {
  u32 pair;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(first), "r"(second), "r"(addend));
  return pair;
}

// Each of the selector's four low nibbles picks one of the eight bytes.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

// Four e4m3 numbers as two pairs of fp16. Only if HAS_FP8_CONVERSION.
DEVICE uint2 fp8_to_half(u32 codes) {
  uint2 pairs;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high;}"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(codes));
  return pairs;
}

// ---- Tensor cores. With `group` = lane / 4 and `pair` = lane % 4 * 2, a lane's fragments are, two columns a register:
//   left (A)    [group][pair], [group + 8][pair], [group][pair + 8], [group + 8][pair + 8]
//   right (B)   [group][pair], [group][pair + 8]
//   sums (C)    [group][pair], [group][pair + 1], [group + 8][pair], [group + 8][pair + 1]

// sums (16 x 8) += left (16 x 16) times the transpose of right (8 x 16).
template <bool IS_HALF = IS_FLOAT16> DEVICE void mma(float4& sums, uint4 left, u32 right_low, u32 right_high) {
#define MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)          \
               : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_low), "r"(right_high))
  if constexpr (IS_HALF)
    MMA("f16");
  else
    MMA("bf16");
#undef MMA
}

// The same with only eight columns: `left`'s first two registers, and `right`'s first.
DEVICE void short_mma(float4& sums, u32 left_upper, u32 left_lower, u32 right) {
#define SHORT_MMA(type)                                                   \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." type "." type      \
               ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
               : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)   \
               : "r"(left_upper), "r"(left_lower), "r"(right))
  if constexpr (IS_FLOAT16)
    SHORT_MMA("f16");
  else
    SHORT_MMA("bf16");
#undef SHORT_MMA
}

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Four 8 x 8 tiles from shared memory. Lane i names row i % 8 of tile i / 8.
template <bool TRANSPOSED = false> DEVICE uint4 ldmatrix(const Element* row) {
  uint4 tiles;
#define LDMATRIX(layout)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)                 \
               : "r"(shared_address(row))                                                   \
               : "memory")
  if constexpr (TRANSPOSED)
    LDMATRIX(".trans");
  else
    LDMATRIX("");
  return tiles;
}

// ---- Read-only memory. These are volatile so that a load placed before a wait is not moved behind it.

DEVICE u32 load_element(const Element* source) {
  u32 bits;
  asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(bits) : "l"(source));
  return bits;
}

DEVICE uint2 load_four_elements(const Element* source) {
  uint2 bits;
  asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(bits.x), "=r"(bits.y) : "l"(source));
  return bits;
}

DEVICE uint4 load_eight_elements(const Element* source) {
  uint4 bits;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(source));
  return bits;
}

DEVICE float load_float(const float* source) {
  float value;
  asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(value) : "l"(source));
  return value;
}

// ---- Relaxed loads and stores, for memory that other blocks use. Each 32- or 64-bit word is atomic, but unordered.

DEVICE u32 load_relaxed(const u32* source) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(source) : "memory");
  return word;
}

// Predicated, where an `if` would become a branch around each load.
#define LOAD_IF(condition, load) "{.reg .pred p; setp.ne.u32 p, " condition ", 0; @p ld.relaxed." load ";}"

#define RELAXED_LOAD_AND_STORE(load, store, scope, Word, constraint)                                 \
  DEVICE void load(bool wanted, const Word* source, Word& word) {                                    \
    asm volatile(LOAD_IF("%2", scope #Word " %0, [%1]")                                              \
                 : "+" constraint(word)                                                              \
                 : "l"(source), "r"(u32(wanted))                                                     \
                 : "memory");                                                                        \
  }                                                                                                  \
  DEVICE void store(Word* target, Word word) {                                                       \
    asm volatile("st.relaxed." scope #Word " [%0], %1;" ::"l"(target), constraint(word) : "memory"); \
  }

// Blocks of one GPU use GPU scope. Memory that other GPUs write needs system scope.
RELAXED_LOAD_AND_STORE(load_relaxed_if, store_relaxed, "gpu.global.", u32, "r")
RELAXED_LOAD_AND_STORE(load_relaxed_if, store_relaxed, "gpu.global.", u64, "l")
RELAXED_LOAD_AND_STORE(load_from_peer_if, store_to_peer, "sys.global.", u32, "r")
RELAXED_LOAD_AND_STORE(load_from_peer_if, store_to_peer, "sys.global.", u64, "l")

DEVICE void load_relaxed_if(bool wanted, const uint2* source, uint2& words) {
  asm volatile(LOAD_IF("%3", "gpu.global.v2.u32 {%0, %1}, [%2]")
               : "+r"(words.x), "+r"(words.y)
               : "l"(source), "r"(u32(wanted))
               : "memory");
}

DEVICE void load_relaxed_if(bool wanted, const uint4* source, uint4& words) {
  asm volatile(LOAD_IF("%5", "gpu.global.v4.u32 {%0, %1, %2, %3}, [%4]")
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
               : "l"(source), "r"(u32(wanted))
               : "memory");
}

DEVICE void store_relaxed_if(bool wanted, u32* target, u32 word) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.relaxed.gpu.global.u32 [%0], %1;}"
               :
               : "l"(target), "r"(word), "r"(u32(wanted))
               : "memory");
}

DEVICE void store_relaxed(uint2* target, uint2 words) {
  asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(target), "r"(words.x), "r"(words.y) : "memory");
}

// Stores `word` if the target is still zero, and returns whichever word came first.
DEVICE u32 store_if_zero(u32* target, u32 word) {
  u32 before = atomicCAS(target, 0u, word);
  return before ? before : word;
}

DEVICE void atomic_max(u64* target, u64 value) { atomicMax(target, value); }
DEVICE u64 atomic_add(u64* target, u64 value) { return atomicAdd(target, value); }

// Orders this thread's accesses, and those that it has seen, for all blocks.
DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// ---- Pinned host memory

DEVICE int load_from_host(const int* source) {
  int word;
  asm volatile("ld.relaxed.sys.global.s32 %0, [%1];" : "=r"(word) : "l"(source) : "memory");
  return word;
}

DEVICE void store_to_host(int* target, int word) {
  asm volatile("st.relaxed.sys.global.s32 [%0], %1;" ::"l"(target), "r"(word) : "memory");
}

DEVICE void fence_host() { __threadfence_system(); }

// ---- mbarriers

DEVICE void mbarrier_init(u64* barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

DEVICE void mbarrier_arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

#define MBARRIER_WAIT(name, kind)                                                                              \
  DEVICE bool name(u64* barrier, u32 parity) {                                                                 \
    u32 passed;                                                                                                \
    asm volatile("{.reg .pred p; mbarrier." kind ".parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}" \
                 : "=r"(passed)                                                                                \
                 : "r"(shared_address(barrier)), "r"(parity)                                                   \
                 : "memory");                                                                                  \
    return passed;                                                                                             \
  }

MBARRIER_WAIT(mbarrier_test_wait, "test_wait")
MBARRIER_WAIT(mbarrier_suspended_wait, "try_wait")

DEVICE void sleep_ns(u32 duration) { __nanosleep(duration); }

// Like `mbarrier_test_wait`, but may sleep for a short time.
DEVICE bool mbarrier_try_wait(u64* barrier, u32 parity) {
  if constexpr (HAS_TMA) return mbarrier_suspended_wait(barrier, parity);
  if (mbarrier_test_wait(barrier, parity)) return true;
  sleep_ns(20);
  return false;
}

// ---- TMA, from Hopper on: one thread starts a copy of any length

DEVICE void mbarrier_arrive_expect_tx(u64* barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// Orders this thread's ordinary writes before later TMA accesses.
DEVICE void fence_proxy_async() {
  if constexpr (HAS_TMA) asm volatile("fence.proxy.async;" ::: "memory");
}

DEVICE void fence_shared_proxy_async() {
  if constexpr (HAS_TMA) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Consumer Blackwell cards are reported to emulate a copy to a cluster's memory. The other form needs CUDA 12.8.
#if __CUDA_ARCH__ >= 1200
#define TMA_TARGET "shared::cta"
#else
#define TMA_TARGET "shared::cluster"
#endif

// Weights and pages are read once a pass, so they are evicted from L2 first, before tagged words and norm gains.
DEVICE void tma_load(void* target, const void* source, u32 bytes, u64* barrier) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.bulk." TMA_TARGET
               ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
               :
               : "r"(shared_address(target)), "l"(source), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
               : "memory");
}

DEVICE void tma_prefetch(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

// ---- Asynchronous copies before Hopper: each thread moves 16 bytes at a time

// It bypasses L1, since other blocks write the KV pages. It has no eviction hint, which is known to fault on some
// cards.
DEVICE void cp_async(void* target, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(target)), "l"(source) : "memory");
}

// Arrives once all of this thread's earlier copies have landed.
DEVICE void cp_async_arrive(u64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE void prefetch_to_l2(const void* source) { asm volatile("prefetch.global.L2 [%0];" ::"l"(source) : "memory"); }
