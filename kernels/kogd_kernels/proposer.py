"""Constants of speculative decoding, shared by the engine's n-gram proposer and the monokernel's."""

SEPARATOR = -1  # ends each text in a proposer's history; it is never proposed
LONGEST_MATCH = 8  # longer matches were no better at finding the right source
LONGEST_RUN = 32  # a copy that goes on is counted this far, since the longer it has lasted, the longer it will
ANCHORING_TOKENS = 4  # a shorter run of copied tokens may be chance, and does not move the anchor
NEAR_TOKENS = 8  # a source up to this far after the anchor is preferred
PREFERENCES = 3  # a source is worth 0 to 2 more matched tokens, for where it lies
FULL_TRUST = 256  # trust, the running rate at which draft tokens are accepted, stays below it
TRUST_LEVELS = 8
TRUST_PACE = 16  # each draft token moves trust 1 / TRUST_PACE of the way to zero or to FULL_TRUST
