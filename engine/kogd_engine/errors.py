"""What can go wrong. Each message is one line that names the cause and the cure."""


class EngineError(Exception):
    """The model or the request cannot be served as given."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))  # Messages quote names and values, which may span lines.


class ModelUnavailableError(EngineError):
    """The model is unknown, or cannot be downloaded from here."""


class ModelTooLargeError(EngineError):
    """The model would not fit even if the device were empty."""


class UnconvertibleModelError(EngineError):
    """The llama back end cannot convert this checkpoint to GGUF. kogd's own back ends may still run it."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The llama back end converts only plain Llama, Qwen2 and Qwen3 checkpoints, but {cause}. "
            'Name a GGUF release of the model, or install kogd with ".[engine]" and use `--backend torch`.'
        )


class MemoryTakenError(EngineError):
    """The model would fit, but other work holds the memory. Worth trying again later."""


class DeviceFaultError(EngineError):
    """The GPU stalled or faulted. The process should be replaced."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
