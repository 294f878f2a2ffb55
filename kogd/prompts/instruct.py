"""Whether a model was tuned to follow instructions. A chat template does not show it: Qwen's base models have one."""

import re
from pathlib import Path

from kogd.errors import KogdError
from kogd.prompts.checkpoint_files import model_name, read_chat_templates, read_json

_TUNED_WORDS = {"instruct", "instructed", "chat", "it", "sft", "dpo", "thinking"}
_TUNED_UNLESS_BASE = re.compile(r"(?<![a-z])(?:qwen3|smollm3)")  # families that label their base models instead
_ENDS_OF_TURN = {"<|im_end|>", "<|eot_id|>", "<|end|>", "<|EOT|>", "<end_of_turn>"}


def follows_instructions(model: str | Path) -> bool:
    """Takes a Hugging Face id or a folder. In doubt it says no, which only costs loading a second model."""
    folder = Path(model)
    try:
        if not folder.is_dir():
            return bool(_verdict_of_name(Path(str(model).partition("@")[0]).name))  # without a revision
        if not read_chat_templates(folder):
            return False
        if (verdict := _verdict_of_name(model_name(folder))) is not None:
            return verdict
        # A GGUF file's end id is its tokenizer's, which shows nothing, but the file records the model's own name.
        own_name = read_json(folder / "config.json").get("gguf_name")
        return _stops_at_end_of_turn(folder) if own_name is None else bool(_verdict_of_name(str(own_name)))
    except (KogdError, OSError, TypeError, KeyError):  # loading the model will name the fault
        return False


def _verdict_of_name(name: str) -> bool | None:
    words = set(re.findall(r"[a-z]+", name.lower()))
    if words & _TUNED_WORDS:
        return True
    if "base" in words:
        return False
    return True if _TUNED_UNLESS_BASE.search(name.lower()) else None


def _stops_at_end_of_turn(folder: Path) -> bool:
    """A base model stops at the end of a document. Its tokenizer's `eos_token` may say otherwise, so is not asked."""
    ends: list[object] = []
    for name in ("generation_config.json", "config.json"):
        declared = read_json(folder / name).get("eos_token_id")
        ends += declared if isinstance(declared, list) else [declared]
    added = read_json(folder / "tokenizer.json").get("added_tokens", [])
    return any(token["id"] in ends and token["content"] in _ENDS_OF_TURN for token in added)
