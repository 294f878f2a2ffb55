"""The doctor's checks where llama.cpp serves. They need no torch."""

from kogd.doctor.findings import Finding
from kogd.worker import text_checks
from kogd.worker.edit_models import recommend_edit_model
from kogd.worker.examination import Examination
from kogd_engine.llama.devices import find_device
from kogd_engine.llama.threads import thread_count


class LlamaDoctor(Examination):
    def check_gpu(self) -> Finding:
        device = find_device(self._settings.device.partition(",")[0])
        if device.is_gpu:
            return Finding("ok", f"{device.description} ({device.memory_bytes()[1] / 1e9:.0f} GB), through llama.cpp")
        if self._settings.device == "cpu":
            return Finding("skip", "the setting device is cpu")
        return Finding(
            "note",
            f"this build of llama.cpp sees none, and will use {thread_count()} of the CPU's cores; "
            "docs/guide/install.md says how to get one for your GPU",
        )

    def recommend_edit_model(self) -> Finding:
        device = find_device(self._settings.device.partition(",")[0])
        return recommend_edit_model(device.memory_bytes()[1] if device.is_fast_gpu else None, converts_to_8_bits=True)

    def examine(self) -> None:
        """Loading comes first, because llama.cpp checks the config and the tensors as it loads them."""
        text = {"tokenizer": self._tokenizer, "prompts": self._prompt_format, "continuation": self._continuation}
        self.run_groups([{"load": self._load}, text])

    def _tokenizer(self) -> Finding:
        return text_checks.check_tokenizer(self._loaded[0].info.folder, self._prompts)

    def _continuation(self) -> Finding:
        return text_checks.check_code(self._loaded[0], self._prompts)
