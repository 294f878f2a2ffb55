"""Rebuilds the tokenizer's files of a transformers checkpoint from a GGUF file's metadata."""

from typing import Any

import gguf
import msgspec

_Json = dict[str, Any]
_BLANK = "\u2581"  # SentencePiece's spelling of a space
_ADDED_TYPES = (gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
_ENDS_OF_DOCUMENT = ("<|endoftext|>", "<|end_of_text|>")  # GGUF keeps only one of a model's end ids
# Code Llama's markers are ordinary pieces of its SentencePiece model, so GGUF does not list them as control tokens.
_UNFLAGGED_MARKERS = frozenset(f"{_BLANK}<{name}>" for name in ("PRE", "SUF", "MID", "EOT"))


class _TokenizerKeys(msgspec.Struct, rename=lambda name: f"tokenizer.ggml.{name}"):
    model: str = "none"
    pre: str = "default"
    tokens: list[str] = []
    token_type: list[int] = []
    scores: list[float] = []
    merges: list[str] = []
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    eot_token_id: int | None = None
    eom_token_id: int | None = None
    padding_token_id: int | None = None
    unknown_token_id: int | None = None
    add_bos_token: bool | None = None
    add_space_prefix: bool = True


def _split(pattern: str) -> _Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _byte_level(*, splits_words: bool = False) -> _Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": splits_words}


def _words(letters: str = r"\p{L}", digits: int = 1, punctuation: str = r"[^\s\p{L}\p{N}]+[\r\n]*") -> list[_Json]:
    """GPT-4's way of cutting text into words, of which most later tokenizers use a variant."""
    pattern = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letters}+|\p{{N}}{{1,{digits}}}| ?{punctuation}"
    return [_split(pattern + r"|\s*[\r\n]+|\s+(?!\S)|\s+"), _byte_level()]


_LLAMA_3 = ("llama3", "llama-v3", "llama-bpe")
_QWEN_2 = ("qwen2", "deepseek-r1-qwen")
_DEEPSEEK_CODER_PATTERNS = (
    r"[\r\n]",
    r"\s?\p{L}+",
    r"\s?\p{P}+",
    "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
    r"\p{N}",
)
# A file does not hold its pre-tokenizer, only llama.cpp's name for it.
_PRE_TOKENIZERS = {
    **dict.fromkeys(_QWEN_2, _words()),
    "qwen35": _words(r"[\p{L}\p{M}]", punctuation=r"[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
    "seed-coder": _words(punctuation=r"[^\s\p{L}\p{N}\r\n]+"),
    **dict.fromkeys((*_LLAMA_3, "dbrx", "smaug-bpe", "glm4"), _words(digits=3)),
    **dict.fromkeys(("gpt-2", "phi-2", "mellum"), (_byte_level(splits_words=True),)),
    **dict.fromkeys(
        ("smollm", "starcoder", "refact", "codeshell", "mellum2"), (_split(r"\p{N}"), _byte_level(splits_words=True))
    ),
    "deepseek-coder": [*map(_split, _DEEPSEEK_CODER_PATTERNS), _byte_level()],
}


def tokenizer_definition(metadata: _Json) -> _Json:
    """The contents of tokenizer.json. Raises a `ValueError` for a tokenizer that cannot be rebuilt."""
    keys = msgspec.convert(metadata, _TokenizerKeys)
    if keys.model not in ("gpt2", "llama"):
        raise ValueError(f"its tokenizer is of the kind {keys.model!r}, and kogd rebuilds only 'gpt2' and 'llama'")
    types = _token_types(keys)
    # Unused tokens only pad the vocabulary to the embedding's size.
    vocabulary = {name: token for token, name in enumerate(keys.tokens) if types[token] != gguf.TokenType.UNUSED}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": token, "content": name, "special": types[token] != gguf.TokenType.USER_DEFINED, **flags}
        for name, token in vocabulary.items()
        if types[token] in _ADDED_TYPES
    ]
    stages = _byte_level_stages(keys) if keys.model == "gpt2" else _sentencepiece_stages(keys, vocabulary)
    stages["model"] |= {"type": "BPE", "vocab": vocabulary}
    return {"version": "1.0", "added_tokens": added, "post_processor": None, **stages}


def tokenizer_settings(metadata: _Json) -> _Json:
    """The contents of tokenizer_config.json."""
    keys = msgspec.convert(metadata, _TokenizerKeys)
    ids = {"bos": keys.bos_token_id, "eos": keys.eos_token_id}
    ids |= {"pad": keys.padding_token_id, "unk": keys.unknown_token_id}
    named = {
        f"{role}_token": keys.tokens[token] for role, token in ids.items() if token is not None and _has(keys, token)
    }
    templates = [
        {"name": key.partition(".chat_template.")[2] or "default", "template": source}
        for key, source in metadata.items()
        if f"{key}.".startswith("tokenizer.chat_template.")
    ]
    adds_bos = keys.model == "llama" or keys.pre in _LLAMA_3 if keys.add_bos_token is None else keys.add_bos_token
    return {**named, "add_bos_token": adds_bos, "chat_template": templates}


def end_ids(metadata: _Json) -> list[int]:
    keys = msgspec.convert(metadata, _TokenizerKeys)
    ids = [keys.eos_token_id, keys.eot_token_id, keys.eom_token_id]
    ids += [keys.tokens.index(name) for name in _ENDS_OF_DOCUMENT if name in keys.tokens]
    return [token for token in dict.fromkeys(ids) if token is not None and _has(keys, token)]


def _token_types(keys: _TokenizerKeys) -> list[int]:
    """As the original tokenizer has them, which is not always how converters record them."""
    types = list(keys.token_type) or [gguf.TokenType.NORMAL] * len(keys.tokens)
    if not keys.tokens or len(types) != len(keys.tokens):
        raise ValueError(f"it has {len(keys.tokens):,} tokens and {len(types):,} token types")
    roles = {keys.bos_token_id, keys.eos_token_id, keys.eot_token_id, keys.eom_token_id}
    for token, name in enumerate(keys.tokens):
        if types[token] == gguf.TokenType.USER_DEFINED and name == f"[PAD{token}]":  # from older converters
            types[token] = gguf.TokenType.UNUSED
        elif types[token] == gguf.TokenType.NORMAL and (
            name in _UNFLAGGED_MARKERS or (token in roles and name.startswith("<") and name.endswith(">"))
        ):
            types[token] = gguf.TokenType.CONTROL
    return types


def _has(keys: _TokenizerKeys, token: int) -> bool:
    return 0 <= token < len(keys.tokens)


def _byte_level_stages(keys: _TokenizerKeys) -> _Json:
    if keys.pre not in _PRE_TOKENIZERS:
        raise ValueError(f"kogd does not know how its pre-tokenizer, {keys.pre!r}, cuts text into words")
    return {
        "normalizer": {"type": "NFC"} if keys.pre in (*_QWEN_2, "qwen35", "seed-coder") else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _PRE_TOKENIZERS[keys.pre]},
        "decoder": _byte_level(),
        "model": {"merges": keys.merges, "ignore_merges": keys.pre in _LLAMA_3},
    }


def _sentencepiece_stages(keys: _TokenizerKeys, vocabulary: dict[str, int]) -> _Json:
    """SentencePiece stores no merges: it joins whichever two neighbours make the token with the highest score."""
    if len(keys.scores) != len(keys.tokens):
        raise ValueError(f"it has {len(keys.tokens):,} tokens and {len(keys.scores):,} scores")
    merges = [
        (name[:cut], name[cut:])
        for name in sorted(vocabulary, key=lambda name: -keys.scores[vocabulary[name]])
        for cut in range(1, len(name))
        if name[:cut] in vocabulary and name[cut:] in vocabulary
    ]
    prefix = [{"type": "Prepend", "prepend": _BLANK}] if keys.add_space_prefix else []
    decoders: list[_Json] = [{"type": "Replace", "pattern": {"String": _BLANK}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders += [{"type": "Strip", "content": " ", "start": len(prefix), "stop": 0}]
    blanks = {"type": "Replace", "pattern": {"String": " "}, "content": _BLANK}
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*prefix, blanks]},
        "pre_tokenizer": None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"merges": merges, "byte_fallback": True},
    }
