"""Constants of speculative decoding, shared by the engine's n-gram proposer and the monokernel's."""

MAX_DRAFTS = 7  # draft tokens for one request in one pass
LONGEST_MATCH = 8  # longer matches were no better at finding the right source
ANCHORING_TOKENS = 6  # a shorter run of copied tokens may be chance, and does not move the anchor
FULL_TRUST = 256  # trust, the running rate at which draft tokens are accepted, stays below it
TRUST_LEVELS = 8
TRUST_PACE = 16  # each draft token moves trust 1 / TRUST_PACE of the way to zero or to FULL_TRUST
