"""The two requests that llama.vim sends, field for field."""

_EXTRA = [{"text": "def double(value):\n    return 2 * value\n", "time": [1766, 250], "filename": "helpers.py"}]
_SHARED = {"id_slot": 0, "input_extra": _EXTRA, "stream": False, "cache_prompt": True}
_FIGURES = ("n", "ms", "per_token_ms", "per_second")

COMPLETION = _SHARED | {
    "input_prefix": "def total(items):\n    result = 0\n    for item in items:\n        result += item\n",
    "prompt": "    return ",
    "input_suffix": "\n\n\nprint(total([1, 2]))\n",
    "n_predict": 128,
    "stop": [],
    "n_indent": 4,
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 250,
    "response_fields": [
        "content",
        *(f"timings/{stage}_{figure}" for stage in ("prompt", "predicted") for figure in _FIGURES),
        "truncated",
        "tokens_cached",
    ],
}
WARM_UP = _SHARED | {
    "input_prefix": "",
    "input_suffix": "",
    "prompt": "",
    "n_predict": 0,
    "temperature": 0.0,
    "samplers": [],
    "t_max_prompt_ms": 1,
    "t_max_predict_ms": 1,
    "response_fields": [""],
}
