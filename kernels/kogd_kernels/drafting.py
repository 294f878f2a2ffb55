"""The numbers that the host's drafter and the monokernel's share."""

MOST_DRAFTS = 7
LONGEST_MATCH = 8  # longer matches were no better at telling places apart
ANCHORING_TOKENS = 6  # a shorter run of copied tokens may be chance, and does not move the anchor
FULL_TRUST = 256  # trust stays below it
TRUST_LEVELS = 8
TRUST_PACE = 16  # each guess moves trust by one part in this many of the way to none or to full
