"""Layouts on which the engine and all kernels agree.

The KV cache is one tensor `[layers, pages, kv heads, 2, PAGE_TOKENS, head size + KV_ROW_PADDING]`, keys before values.
Slots that were never written may hold anything, NaN too.

A token-healing table is `uint8[states, vocabulary]`. An entry is HEALING_FORBIDDEN, HEALING_FREE, or the next state.
"""

PAGE_TOKENS = 64
# A page goes to shared memory in one TMA copy. With 16 bytes of padding a row, eight rows fall in different banks.
KV_ROW_PADDING = 8

HEALING_FORBIDDEN = 255
HEALING_FREE = 254
MAX_STOP_IDS = 16
MAX_ROWS = 8  # tokens in one decode pass: the rows of a tensor-core tile


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)
