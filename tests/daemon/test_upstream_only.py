"""A daemon with the model none, on an install without the `engine` extra."""

import contextlib

import httpx
import pytest

from tests.daemon.harness import PATIENCE_S, error_line, eventually, finish, free_port
from tests.providers.upstream.mock_server import MockUpstream

ENGINE_PACKAGES = ("numpy", "torch", "tokenizers", "jinja2", "safetensors", "huggingface_hub")


@pytest.fixture(autouse=True)
def no_engine(kogd, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({ENGINE_PACKAGES}))")
    kogd.environment["PYTHONPATH"] = str(tmp_path)


def test_a_local_refactoring_model_is_refused_at_the_start(kogd):
    with MockUpstream() as upstream:
        result = kogd.run("serve", "--model", "none", "--upstream", upstream.url, "--refactor-model", "a/b")
    assert "no engine for refactor_model" in error_line(result)


def test_it_serves_and_describes_the_upstreams_model_and_logs_no_request(kogd):
    address = f"127.0.0.1:{free_port()}"
    http = httpx.Client(base_url=f"http://{address}", timeout=PATIENCE_S, trust_env=False)

    def known_card():
        assert serving.poll() is None, serving.stderr.read()
        with contextlib.suppress(httpx.ConnectError):
            (card,) = http.get("/v1/models").json()["data"]
            return card["max_model_len"] and card

    with MockUpstream(["done"]) as upstream, http:
        upstream.models = [{"id": "mystery\x1b[2J", "max_model_len": 4096}]
        flags = "--model", "none", "--upstream", upstream.url, "--http", address
        serving = kogd.start("serve", *flags)
        card = eventually(known_card)
        assert (card["id"], card["infills"]) == ("mystery [2J", False) and kogd.report().model == card["id"]
        assert kogd.complete()[0] == "done"
        assert http.post("/v1/completions", json={"prompt": "a"}).json()["choices"][0]["text"] == "done"
        assert http.post("/v1/completions", json={"prompt": "a", "suffix": "b"}).json()["error"]["param"] == "suffix"
        serving.terminate()
        log = finish(serving).stderr
    assert "set upstream_format" in log and "/completions" not in log
