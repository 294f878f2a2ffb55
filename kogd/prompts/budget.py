"""How much text a prompt may hold, for a local model and an upstream alike."""

OUTPUT_SHARE = 4  # a completion's prompt gives up at most one part in this many of the context to the output
SUFFIX_SHARE = 4  # the suffix is guaranteed one part in this many of the prompt
CODE_BYTES_PER_TOKEN = 3  # on the low side, so that what a client sends rarely needs trimming
HOPELESS_CHARACTERS_PER_TOKEN = 32  # on average; a longer prompt that cannot be trimmed is refused unread
MAX_NAME_CHARACTERS = 256  # of a path or a repository
MAX_FILES = 256
