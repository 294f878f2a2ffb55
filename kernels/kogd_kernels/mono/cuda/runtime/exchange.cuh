// How blocks send values to each other without a grid barrier, much as in NCCL's low-latency protocol.
//
// A word is a float whose low byte is a tag, which names the round that wrote it. A reader polls with relaxed loads
// until it sees the tag that it expects, so there is no separate flag, fence or reset. Two rules keep that safe:
//  - Tags repeat after 255 rounds. So the host zeroes all words before a launch, no tag is zero, and a word that has
//    been written once is written again in every later round of its buffer.
//  - A buffer is reused a layer later. So whoever reads it must also write something on which every later writer of
//    that buffer depends; a block with no outputs in a step does not read that step's inputs.
#pragma once
#include "runtime/watchdog.cuh"

struct Tag {
  static constexpr u32 MASK = 0xff;
  static constexpr bool CROSSES_RANKS = false;
  u32 bits = 1;

  DEVICE Tag next() const { return {bits == MASK ? 1 : bits + 1}; }
  DEVICE u32 on(float number) const { return (bits_of(number) & ~MASK) | bits; }
};

DEVICE float untagged(u32 word) { return float_of(word & ~Tag::MASK); }
DEVICE float4 untagged(uint4 four) { return {untagged(four.x), untagged(four.y), untagged(four.z), untagged(four.w)}; }

// A buffer of tagged words, with the tag of the current round.
struct Mailbox {
  u32* words;
  Tag tag;

  DEVICE void send(int index, float value) const { store_relaxed(words + index, tag.on(value)); }
  DEVICE void send_pair(int index, float first, float second) const {
    store_relaxed((uint2*)(words + index), uint2{tag.on(first), tag.on(second)});
  }
};

// Wide vectors are sent as two 16-bit elements to a word, with one tag bit in each. Consecutive rounds of a buffer are
// never a multiple of three Tags apart, so three values tell them apart. fp16 gives up its last mantissa bit. bf16 has
// none to spare, but has range: it is scaled down until its top exponent bit is free. A bf16 model whose weight format
// multiplies in fp16 sends fp16, scaled down a little so that its largest activations stay in range.
template <bool IS_HALF> struct PairTag {
  static constexpr u32 LOW_BIT = IS_HALF ? 1 : 1 << 14, HIGH_BIT = LOW_BIT << 16, MASK = LOW_BIT | HIGH_BIT;
  static constexpr float UNIT = !IS_HALF ? 1ull << 40 : IS_FLOAT16 ? 1 : 16;
  static constexpr bool CROSSES_RANKS = false;
  u32 bits;

  DEVICE PairTag(Tag tag) : bits(tag.bits % 3 == 0 ? MASK : tag.bits % 3 == 1 ? LOW_BIT : HIGH_BIT) {}
  DEVICE u32 on(float first, float second) const {
    return (pack_pair<IS_HALF>(first * (1 / UNIT), second * (1 / UNIT)) & ~MASK) | bits;
  }
  static DEVICE uint4 removed_from(uint4 four) {
    return {four.x & ~MASK, four.y & ~MASK, four.z & ~MASK, four.w & ~MASK};
  }
};

// For a multi-row pass's residual streams. They are not yet normalised, so they need bf16's range in any model.
using ResidualTag = PairTag<false>;

// Polls for the words that one thread awaits. All loads are in flight together, and only the late ones are repeated.
template <class Words, int COUNT, class TagKind = Tag> struct Poller {
  TagKind tag;
  Words words[COUNT];
  const Words* sources[COUNT];
  bool wanted[COUNT];

  // Words that are not wanted count as having arrived, with the value zero.
  DEVICE void expect(int index, const void* source, bool is_wanted) {
    sources[index] = (const Words*)source, wanted[index] = is_wanted;
    fill(words[index], is_wanted ? 0 : tag.bits);
  }

  DEVICE void request_all() {
#pragma unroll
    for (int index = 0; index < COUNT; index++) load_if(wanted[index], index);
  }

  DEVICE void request_late() {
#pragma unroll
    for (int index = 0; index < COUNT; index++) load_if(late_bits(index), index);
  }

  DEVICE u32 mismatch() const {
    u32 bits = 0;
#pragma unroll
    for (int index = 0; index < COUNT; index++) bits |= late_bits(index);
    return bits;
  }

 private:
  DEVICE void load_if(bool condition, int index) {
    if constexpr (TagKind::CROSSES_RANKS)
      load_from_peer_if(condition, sources[index], words[index]);
    else
      load_relaxed_if(condition, sources[index], words[index]);
  }

  // Opaque, or the compiler joins all words' comparisons into one long chain of dependent instructions.
  DEVICE u32 late_bits(int index) const {
    u32 bits = differences(words[index]) & TagKind::MASK;
    return sizeof(Words) == sizeof(uint4) && COUNT > 1 ? opaque(bits) : bits;
  }

  DEVICE u32 differences(u32 word) const { return word ^ tag.bits; }
  DEVICE u32 differences(u64 word) const { return differences(u32(word)); }
  DEVICE u32 differences(uint2 two) const { return differences(two.x) | differences(two.y); }
  DEVICE u32 differences(uint4 four) const {
    return differences(uint2{four.x, four.y}) | differences(uint2{four.z, four.w});
  }

  static DEVICE void fill(u32& target, u32 word) { target = word; }
  static DEVICE void fill(u64& target, u32 word) { target = word; }
  static DEVICE void fill(uint2& target, u32 word) { target = {word, word}; }
  static DEVICE void fill(uint4& target, u32 word) { target = {word, word, word, word}; }
};

// For words that have been requested once.
template <class... Pollers> DEVICE void await_requested(Watchdog& watchdog, Pollers&... pollers) {
  watchdog.wait_until([&] { return !(pollers.mismatch() | ...); }, [&] { (pollers.request_late(), ...); });
}

template <class... Pollers> DEVICE void await_at_once(Watchdog& watchdog, Pollers&... pollers) {
  (pollers.request_all(), ...);
  await_requested(watchdog, pollers...);
}

// Blocks run in step, so the words are usually still in flight. Polling too early only delays those stores.
DEVICE void pause_before_polling() {
  for (u32 start = cycle_count(); warp_any(cycle_count() - start < FIRST_POLL_CYCLES);) {
  }
}

template <class... Pollers> DEVICE void await(Watchdog& watchdog, Pollers&... pollers) {
  pause_before_polling();
  await_at_once(watchdog, pollers...);
}

// Double buffering for a step that repeats with nothing in between, where a fast block may write the next round while a
// slow one still reads this one.
struct Rounds {
  Tag tag;
  int side = 0;

  DEVICE void advance() {
    if (side) tag = tag.next();
    side ^= 1;
  }
};
