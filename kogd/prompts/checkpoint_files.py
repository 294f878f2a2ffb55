"""The small files of a checkpoint that describe its text."""

import json
from pathlib import Path
from typing import Any

from kogd.errors import KogdError, one_line


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise KogdError(f"cannot read {path} ({one_line(error)}); download the model again") from None
    if not isinstance(content, dict):
        raise KogdError(f"{path} does not hold a JSON object; download the model again")
    return content


def read_chat_templates(folder: Path) -> dict[str, str]:
    """Their sources by name: "default", and perhaps "tool_use". Files of their own override tokenizer_config.json."""
    paths = {"default": folder / "chat_template.jinja", "tool_use": folder / "additional_chat_templates/tool_use.jinja"}
    try:
        if own := {name: path.read_text(encoding="utf-8-sig") for name, path in paths.items() if path.exists()}:
            return own
        listed = read_json(folder / "tokenizer_config.json").get("chat_template") or []
        return {"default": listed} if isinstance(listed, str) else {item["name"]: item["template"] for item in listed}
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise KogdError(f"cannot read the chat template in {folder} ({one_line(error)}); download it again") from None


def model_name(folder: Path) -> str:
    """The folder's own name, but in the hub's cache the model's name is two levels up."""
    return folder.parent.parent.name.rpartition("--")[2] if folder.parent.name == "snapshots" else folder.name
