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
    """Their sources by name: "default", and perhaps "tool_use". A file of its own overrides tokenizer_config.json."""
    path = folder / "chat_template.jinja"
    try:
        if path.exists():
            return {"default": path.read_text(encoding="utf-8-sig")}
        listed = read_json(folder / "tokenizer_config.json").get("chat_template") or []
        return {"default": listed} if isinstance(listed, str) else {item["name"]: item["template"] for item in listed}
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise KogdError(f"cannot read the chat template in {folder} ({one_line(error)}); download it again") from None
