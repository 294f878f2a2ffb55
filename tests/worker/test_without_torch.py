"""The `laptop` install: real commands, in processes that cannot import torch."""

import pytest

from kogd_comm.wire.client import DaemonClient
from tests.daemon.harness import error_line
from tests.engine import gguf_files
from tests.engine.llama.gguf_models import write_gguf

_BARE = """import resource, sys
sys.modules["torch"] = sys.modules["safetensors"] = None
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


@pytest.fixture
def laptop(kogd, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(_BARE)
    del kogd.environment["KOGD_BACKEND"], kogd.environment["KOGD_DEVICE"]
    kogd.environment["PYTHONPATH"] = f"{site}:{kogd.environment.get('PYTHONPATH', '')}"
    kogd.environment["XDG_CACHE_HOME"] = str(tmp_path)
    return kogd


def test_the_doctor_checks_a_model(laptop, pocket_fim):
    result = laptop.run("doctor", "--model", pocket_fim)
    outcomes = {line[6:18].strip(): line[:4].strip() for line in result.stdout.splitlines()}
    assert [outcomes.get(name) for name in ("load", "tokenizer", "prompts", "continuation")] == ["ok"] * 4, result
    assert result.returncode == 0 and "back end llama" in result.stdout and "converting" in result.stderr


def test_a_crash_inside_llama_cpp_costs_a_worker_and_the_daemon_goes_on(laptop, pocket_fim, place, tmp_path):
    model = write_gguf(tmp_path / "model.gguf", block_count=100_000)  # llama.cpp asserts that there are fewer
    laptop.environment |= {"KOGD_MODEL": str(model), "KOGD_CONTEXT_TOKENS": "300"}
    assert "may be damaged" in error_line(laptop.run("complete", place))
    pid = laptop.report().pid

    gguf_files.write_gguf(pocket_fim, model, types=lambda name: "Q5_0", pre="qwen2")  # with its tokenizer
    laptop.json("complete", place)
    assert laptop.complete(prefix=("import os\n",), typed="imp")[0].startswith("ort ")
    assert (laptop.report().pid, laptop.report().backend) == (pid, "llama")
    assert laptop.talk(DaemonClient.hello).context_bytes == 900
