// Stands in for the monokernel's arch/ptx.cuh, so that all its other files run unchanged on a CPU.
// It checks indexing and the order of waits. It says nothing of speed or of the GPU's memory ordering.
#pragma once
#include <math.h>

#include <chrono>

#include "grid.h"

#define DEVICE inline
#define INLINED
#define OUT_OF_LINE inline
#define KERNEL(threads) void
#define KERNEL_ARGUMENT const
#define HOST_VISIBLE

struct alignas(8) uint2 {
  u32 x, y;
};
struct alignas(16) uint4 {
  u32 x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline int thread_index() { return emulator::warp_now * 32 + emulator::lane_now; }
inline int block_index() { return emulator::block_now; }
inline int opaque(int number) { return number; }
inline u32 cycle_count() { return emulator::turns * 1000; }
inline u64 wall_clock_ns() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }
inline char* shared_memory() { return emulator::block().shared; }
template <int COUNT> void raise_registers() {}
template <int COUNT> void lower_registers() {}

inline void sync_warp() { emulator::exchange(0); }
inline u32 shuffle(u32 value, int lane) { return emulator::exchange(value)(lane); }
inline float shuffle_xor(float value, int mask) { return emulator::exchange(value)(emulator::lane_now ^ mask); }

inline u32 warp_max(u32 value) {
  auto of_lane = emulator::exchange(value);
  if (emulator::lane_now) return emulator::warp().reduced;
  for (int lane = 0; lane < 32; lane++) value = std::max(value, of_lane(lane));
  return emulator::warp().reduced = value;
}

inline bool warp_any(bool mine) { return warp_max(u32(mine)); }

inline u32 warp_ballot(bool mine) {
  auto of_lane = emulator::exchange(mine);
  u32 votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= u32(of_lane(lane)) << lane;
  return votes;
}

inline int popcount(u32 word) { return __builtin_popcount(word); }

inline bool pass_barrier(emulator::Barrier& barrier, unsigned threads, bool mine) {
  sync_warp();
  unsigned round = barrier.round;
  barrier.any[round % 2] |= mine;
  if (++barrier.arrived == threads) barrier.arrived = 0, barrier.any[++barrier.round % 2] = false;
  emulator::warp().awaited = &barrier.round, emulator::warp().awaited_round = round;
  do emulator::pause();
  while (barrier.round == round);
  return barrier.any[round % 2];
}

inline void sync_block() { pass_barrier(emulator::block().barriers[0], BLOCK_THREADS, false); }
template <int THREADS> bool sync_threads_any(bool mine) {
  return pass_barrier(emulator::block().barriers[1], THREADS, mine);
}
template <int THREADS> void sync_threads() { sync_threads_any<THREADS>(false); }

inline u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
inline float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
inline float fast_divide(float top, float bottom) { return top / bottom; }
inline float fast_exp2(float power) { return exp2f(power); }
inline float fast_rsqrt(float value) { return 1 / sqrtf(value); }

template <bool IS_HALF = IS_FLOAT16> float to_float(u32 bits) {
  return IS_HALF ? float(__builtin_bit_cast(_Float16, Element(bits))) : float_of(bits << 16);
}

template <bool IS_HALF = IS_FLOAT16> u32 pack_pair(float low, float high) {
  auto narrow = [](float value) -> u32 {
    if (IS_HALF) return __builtin_bit_cast(Element, _Float16(fabsf(value) > 65504 ? copysignf(65504, value) : value));
    return value != value ? 0x7fff : (bits_of(value) + 0x7fff + (bits_of(value) >> 16 & 1)) >> 16;
  };
  return narrow(low) | narrow(high) << 16;
}

inline u32 multiply_bf16_pairs(u32 first, u32 second) {
  auto product = [&](int shift) { return to_float<false>(first >> shift) * to_float<false>(second >> shift); };
  return pack_pair<false>(product(0), product(16));
}

// Unlike `pack_pair`, the instruction does not saturate.
inline u32 fma_half_pairs(u32 first, u32 second, u32 addend) {
  auto result = [&](int shift) -> u32 {
    float sum = fmaf(to_float<true>(first >> shift), to_float<true>(second >> shift), to_float<true>(addend >> shift));
    return __builtin_bit_cast(Element, _Float16(sum));
  };
  return result(0) | result(16) << 16;
}

inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 word = 0;
  for (int byte = 0; byte < 4; byte++)
    word |= ((u64(high) << 32 | low) >> 8 * (selector >> 4 * byte & 7) & 0xff) << 8 * byte;
  return word;
}

inline uint2 fp8_to_half(u32 codes) {
  if (!HAS_FP8_CONVERSION) emulator::fail("this architecture cannot convert FP8");
  auto value = [&](int index) {
    u32 code = codes >> 8 * index & 0xff, exponent = code >> 3 & 15, fraction = code & 7;
    return (code & 0x80 ? -1 : 1) * (exponent ? ldexpf(8 + fraction, exponent - 10) : ldexpf(fraction, -9));
  };
  return {pack_pair<true>(value(0), value(1)), pack_pair<true>(value(2), value(3))};
}

template <bool IS_HALF = IS_FLOAT16> void mma(float4& sums, uint4 left, u32 right_low, u32 right_high) {
  struct Operands {
    u32 left[4], right[2];
  };
  auto of_lane = emulator::exchange(Operands{{left.x, left.y, left.z, left.w}, {right_low, right_high}});
  auto product = [&](int left_half, int column) {
    float sum = 0;
    for (int part = 0; part < 4; part++) {
      Operands a = of_lane(emulator::lane_now / 4 * 4 + part), b = of_lane(column * 4 + part);
      for (int half = 0; half < 2; half++)
        for (int shift : {0, 16})
          sum += to_float<IS_HALF>(a.left[2 * half + left_half] >> shift) * to_float<IS_HALF>(b.right[half] >> shift);
    }
    return sum;
  };
  int pair = emulator::lane_now % 4 * 2;
  sums = {sums.x + product(0, pair), sums.y + product(0, pair + 1), sums.z + product(1, pair),
          sums.w + product(1, pair + 1)};
}

inline void short_mma(float4& sums, u32 left_upper, u32 left_lower, u32 right) {
  mma(sums, {left_upper, left_lower, 0, 0}, right, 0);
}

template <bool TRANSPOSED = false> uint4 ldmatrix(const Element* row) {
  struct Eight {
    Element values[8];
  };
  if (u64(row) % 16) emulator::fail("a tile's row is misaligned");
  auto of_lane = emulator::exchange(*(const Eight*)row);
  int group = emulator::lane_now / 4, pair = emulator::lane_now % 4 * 2;
  auto at = [&](int tile, int index) -> u32 {
    return TRANSPOSED ? of_lane(tile * 8 + index).values[group] : of_lane(tile * 8 + group).values[index];
  };
  auto tile = [&](int number) { return at(number, pair) | at(number, pair + 1) << 16; };
  return {tile(0), tile(1), tile(2), tile(3)};
}

inline u32 load_element(const Element* source) { return *source; }
inline uint2 load_four_elements(const Element* source) { return *(const uint2*)source; }
inline uint4 load_eight_elements(const Element* source) { return *(const uint4*)source; }
inline float load_float(const float* source) { return *source; }
inline u32 load_relaxed(const u32* source) { return *source; }
template <class Words> void load_relaxed_if(bool wanted, const Words* source, Words& words) {
  if (wanted) words = *source;
}
template <class Words, class Given> void store_relaxed(Words* target, Given words) { *target = words; }
inline void store_relaxed_if(bool wanted, u32* target, u32 word) {
  if (wanted) *target = word;
}
template <class Word> void load_from_peer_if(bool wanted, const Word* source, Word& word) {
  load_relaxed_if(wanted, source, word);
}
template <class Word> void store_to_peer(Word* target, Word word) { *target = word; }
inline void atomic_max(u64* target, u64 value) { *target = std::max(*target, value); }
inline u64 atomic_add(u64* target, u64 value) { return emulator::unbooked_bytes -= value, (*target += value) - value; }
inline void fence_device() {}
inline u32 store_if_zero(u32* target, u32 word) { return *target ? *target : *target = word; }
inline int load_from_host(const int* source) { return *(const volatile int*)source; }
inline void store_to_host(int* target, int word) { *(volatile int*)target = word; }
inline void fence_host() {}
inline void fence_proxy_async() {}
inline void fence_shared_proxy_async() {}
inline void sleep_ns(u32) {}
inline void tma_prefetch(const void* source, u32 bytes) { (void)((const volatile char*)source)[bytes - 1]; }

struct CopyBarrier {
  unsigned arrivals : 12, pending : 12, parity : 1, is_unseen : 1;
  int bytes;

  void settle() {
    if (!pending && !bytes) pending = arrivals, parity ^= 1, is_unseen = 1;
  }
};

inline void mbarrier_init(u64* word, u32 arrivals) { *(CopyBarrier*)word = {arrivals, arrivals, 0, 0, 0}; }

inline void mbarrier_arrive_expect_tx(u64* word, u32 bytes) {
  auto& barrier = *(CopyBarrier*)word;
  if (!barrier.pending) emulator::fail("a barrier got one arrival too many");
  if (barrier.is_unseen) emulator::fail("a barrier began a round before anyone had seen the last one end");
  barrier.bytes += bytes, barrier.pending--, barrier.settle();
}

inline void mbarrier_arrive(u64* word) { mbarrier_arrive_expect_tx(word, 0); }

inline bool mbarrier_test_wait(u64* word, u32 parity) {
  auto& barrier = *(CopyBarrier*)word;
  barrier.is_unseen &= barrier.parity == parity;
  return barrier.parity != parity;
}

inline bool mbarrier_try_wait(u64* word, u32 parity) { return mbarrier_test_wait(word, parity); }

// The worst that the hardware may do: read the source at once, spoil the target at once, and complete late.
inline void tma_load(void* target, const void* source, u32 bytes, u64* word) {
  if (!HAS_TMA) emulator::fail("this architecture has no TMA");
  if ((u64(target) | u64(source) | bytes) % 16) emulator::fail("a copy is misaligned");
  std::memset(target, 0xff, bytes);
  emulator::Block* block = &emulator::block();
  block->copies_in_flight++;
  emulator::copies.push_back([=, data = std::vector<char>((const char*)source, (const char*)source + bytes)] {
    std::memcpy(target, data.data(), bytes);
    auto& barrier = *(CopyBarrier*)word;
    barrier.bytes -= bytes, barrier.settle(), block->copies_in_flight--;
  });
}

inline void prefetch_to_l2(const void* source) { (void)*(const volatile char*)source, emulator::unbooked_bytes += 128; }

// As `tma_load`. The bytes land only when the lane's next arrival does.
inline void cp_async(void* target, const void* source) {
  if ((u64(target) | u64(source)) % 16) emulator::fail("a copy is misaligned");
  emulator::SmallCopy copy{target};
  emulator::unbooked_bytes += 16;
  std::memcpy(copy.bytes, source, 16), std::memset(target, 0xff, 16);
  emulator::lane().small_copies.push_back(copy);
}

inline void cp_async_arrive(u64* word) {
  emulator::Block* block = &emulator::block();
  block->copies_in_flight++;
  emulator::copies.push_back([=, copies = std::exchange(emulator::lane().small_copies, {})] {
    for (const auto& copy : copies) std::memcpy(copy.target, copy.bytes, 16);
    mbarrier_arrive(word), block->copies_in_flight--;
  });
}

inline void cp_async_wait_all() {
  while (emulator::block().copies_in_flight) emulator::pause();
}
