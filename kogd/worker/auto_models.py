"""The models among which `auto` chooses, and the order in which it tries each one's releases.

It takes only models that are licensed for commercial use: all of these are Apache-2.0. Qwen2.5-Coder-3B is not.
"""

from collections.abc import Callable
from typing import NamedTuple

MAX_DOWNLOAD_BYTES = 8 * 10**9  # a larger release is taken only if it is in the cache already
_BYTES_PER_PARAMETER = {"16-bit": 2.0, "Q8_0": 1.0625, "Q4_K_M": 0.6}
_MIN_4_BIT_PARAMETERS = 7e9  # a smaller model loses too much at 4 bits, and saves little


class ModelForm(NamedTuple):
    name: str  # as `--model` takes it
    quantize: str | None
    download_bytes: float  # an estimate, which spares asking the hub about a release that is over the limit

    @property
    def is_small(self) -> bool:
        return self.download_bytes <= MAX_DOWNLOAD_BYTES


class AutoModel(NamedTuple):
    original: str
    gguf_repository: str
    parameters: float

    def forms(self, quantize: str | None, is_cached: Callable[[str], bool], *, wants_8_bits: bool) -> list[ModelForm]:
        """The forms to try, those in the cache first. A `quantize` of the user's is applied to the original."""
        eight_bits = self._release("Q8_0")
        if quantize not in (None, "int8"):
            forms = [self._original(quantize)]
        elif wants_8_bits or quantize:
            forms = [eight_bits, self._original("int8")]
        else:  # The Q8_0 release would be slower here, so even in the cache it comes second.
            return [form for form in (self._original(None), eight_bits) if form.is_small or is_cached(form.name)]
        if self.parameters >= _MIN_4_BIT_PARAMETERS and quantize in (None, "int4"):
            forms = list(dict.fromkeys([*forms, self._release("Q4_K_M"), self._original("int4")]))
        cached = [form for form in forms if is_cached(form.name)]
        return cached + [form for form in forms if form not in cached and form.is_small]

    def _original(self, quantize: str | None) -> ModelForm:
        return ModelForm(self.original, quantize, self.parameters * _BYTES_PER_PARAMETER["16-bit"])

    def _release(self, kind: str) -> ModelForm:
        return ModelForm(f"{self.gguf_repository}:{kind}", None, self.parameters * _BYTES_PER_PARAMETER[kind])


def _base(size: str, parameters: float) -> AutoModel:
    """Qwen releases no GGUF files of its base models. These are llama.cpp's own."""
    return AutoModel(f"Qwen/Qwen2.5-Coder-{size}", f"ggml-org/Qwen2.5-Coder-{size}-Q8_0-GGUF", parameters)


def _instruct(size: str, parameters: float) -> AutoModel:
    return AutoModel(name := f"Qwen/Qwen2.5-Coder-{size}-Instruct", f"{name}-GGUF", parameters)


LAST_RESORT = AutoModel("HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct-GGUF", 0.36e9)
CPU_MODELS = (_base("0.5B", 0.49e9),)
GPU_MODELS = (_base("1.5B", 1.54e9), *CPU_MODELS)
# A larger one may fit a CPU's memory, but would take minutes over a function.
CPU_REFACTOR_MODELS = (_instruct("1.5B", 1.54e9), _instruct("0.5B", 0.49e9))
GPU_REFACTOR_MODELS = (
    _instruct("32B", 32.8e9),
    _instruct("14B", 14.8e9),
    _instruct("7B", 7.62e9),
    *CPU_REFACTOR_MODELS,
)
