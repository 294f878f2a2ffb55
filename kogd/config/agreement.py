"""What a client and a daemon must agree on before they share a model.

Each disagreement costs another daemon with its own copy of the model, so only what has an effect counts.
"""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from kogd import __version__
from kogd.config.values import names_local_model
from kogd_lsp.preferences import Preferences

_CLIENT_SETTINGS = {"connect", "listen", *(each.name for each in fields(Preferences))}
_SECOND_MODELS = ("refactor_model", "edit_model")
_UPSTREAM_SETTING_PREFIXES = ("upstream", "fallback_")
_TRUST_VARIABLES = ("SSL_CERT_DIR", "SSL_CERT_FILE")
_MODEL_SOURCE_VARIABLES = ("HF_ENDPOINT", "HF_HUB_OFFLINE")
_DOWNLOAD_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "HTTPS_PROXY", "https_proxy", *_TRUST_VARIABLES)


def daemon_digest(settings: Mapping[str, Any], environment: Mapping[str, str], config_digest: str) -> str:
    """Of all that decides which model answers, on which GPUs, and where code may go."""
    effective = {
        name: value
        for name, value in settings.items()
        if name not in _CLIENT_SETTINGS and (settings["upstream"] or not name.startswith(_UPSTREAM_SETTING_PREFIXES))
    }
    if (settings["upstream"] or "").lower().startswith("https:"):
        effective |= {name: environment.get(name) or None for name in _TRUST_VARIABLES}
    if settings["model"] != "none" or any(names_local_model(settings[name]) for name in _SECOND_MODELS):
        effective |= {name: environment.get(name) or None for name in _MODEL_SOURCE_VARIABLES}
        effective["gpus"] = _gpus(settings, environment.get("CUDA_VISIBLE_DEVICES"))
    return _digest((__version__, config_digest, effective))


def download_digest() -> str:
    """Of the variables that decide whether a model can be had. They make no difference once it has loaded."""
    return _digest([os.environ.get(name) or None for name in _DOWNLOAD_VARIABLES])


def _gpus(settings: Mapping[str, Any], visible: str | None) -> list[str]:
    """The first cards, up to the last one in use. Hiding only later ones changes nothing."""
    kind, _, numbers = settings["device"].partition(":")
    if kind not in ("auto", "cuda"):
        return []
    count = max(map(int, numbers.split(","))) + 1 if numbers else settings["replicas"] * settings["tp"]
    return list(map(str, range(count))) if visible is None else visible.split(",")[:count]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
