"""Which model refactors, and the life of its worker."""

import asyncio
import json
import shutil

import pytest

from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.messages import Chat
from tests.daemon.harness import SCRIPTED, collect, eventually, has_ended, request
from tests.providers.upstream.mock_server import MockUpstream

CHAT = Chat(turns=({"role": "user", "content": "Rename x."},), max_tokens=4)


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("chat") / "tiny")
    template = "{% for turn in messages %}<|im_start|>{{ turn.content }}<|im_end|>{% endfor %}<|im_start|>assistant"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return folder


def test_beside_a_base_model_the_largest_that_fits_loads_on_first_use_and_unloads_when_idle(kogd, chat_model):
    hook = {"_KOGD_ENGINE_LOADER": "tests.daemon.loaders:beside_a_large_model", "STAND_IN_MODEL": chat_model}
    kogd.start("serve", "--device", "cuda", "--backend", "auto", "--idle-unload", "2s", **hook)
    assert [worker.state for worker in kogd.wait_for("ready").workers] == ["ready", "unloaded"]

    async def refactor_while_typing(client):
        async def type_on():
            while True:
                await collect(client, request(max_tokens=1))
                await asyncio.sleep(0.2)

        typing = asyncio.create_task(type_on())
        assert (await client.hello(purpose="refactor")).model == "Qwen/Qwen2.5-Coder-7B-Instruct-GGUF:Q4_K_M"
        assert (await collect(client, CHAT))[1].output_tokens == 4
        main, refactoring = (await client.status()).workers
        assert refactoring.requests == 1 and refactoring.pid != main.pid
        while not has_ended(refactoring.pid):
            await asyncio.sleep(0.1)
        assert [worker.state for worker in (await client.status()).workers] == ["ready", "unloaded"]
        typing.cancel()

    kogd.talk(refactor_while_typing)


def test_a_main_model_that_follows_instructions_refactors_too(kogd, chat_model):
    kogd.start("serve", "--model", shutil.copytree(chat_model, kogd.home / "Tiny-Instruct"), **SCRIPTED)
    eventually(kogd.report)
    assert kogd.talk(lambda client: collect(client, CHAT))[1].output_tokens == 4  # asked while it still loads
    assert [worker.pid is not None for worker in kogd.report().workers] == [True, False]


def test_with_no_model_the_upstream_refactors_unless_refactors_are_off(kogd):
    with MockUpstream(["done"]) as upstream:
        kogd.start("serve", "--model", "none", "--upstream", upstream.url)
        assert kogd.wait_for("ready").workers == ()
        assert kogd.talk(lambda client: collect(client, CHAT))[0] == "done"
        assert [call.path for call in upstream.calls] == ["/v1/chat/completions"]

        kogd.run("stop")
        kogd.start("serve", "--model", "none", "--upstream", upstream.url, "--refactor-model", "none")
        kogd.wait_for("ready")
        for ask in (lambda client: collect(client, CHAT), lambda client: client.hello(purpose="refactor")):
            with pytest.raises(DaemonError, match="refactor_model is none"):
                kogd.talk(ask)
