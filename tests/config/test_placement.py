"""Which device each worker takes, and how large a team's KV cache is. The cards are only described."""

import os
from unittest import mock

import msgspec
import pytest
import torch

from kogd.config.placement import RankPlacement
from kogd.config.settings import load_command, load_settings
from kogd.errors import KogdError
from kogd.worker import native_loader, ranks
from kogd_engine import EngineError
from kogd_engine.loading import memory
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.models.model import allocate_kv
from kogd_engine.models.weights import allocate_weights
from kogd_kernels.layout import PAGE_TOKENS
from tests.daemon.harness import ROOT

GB = 10**9
META = torch.device("meta")


@pytest.fixture(autouse=True)
def home(tmp_path):
    with mock.patch.dict(os.environ, {"KOGD_HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path)}, clear=True):
        yield


@pytest.mark.parametrize(
    ("flags", "devices", "refactor_device"),
    [
        ({"replicas": "3"}, ["cuda:0", "cuda:1", "cuda:2"], "cuda"),
        ({"replicas": "2", "device": "cuda:5,2"}, ["cuda:5", "cuda:2"], "cuda:5"),
        ({"device": "cuda:1"}, ["cuda:1"], "cuda:1"),
    ],
)
def test_each_replica_takes_a_gpu_and_refactors_share_the_first(monkeypatch, flags, devices, refactor_device):
    monkeypatch.setattr(ranks, "auto_device", lambda: "cuda")
    settings = load_settings(flags)
    assert [ranks.take_device(load_command(settings, replica=index)) for index in range(len(devices))] == devices
    assert ranks.take_device(load_command(settings, "refactor")) == refactor_device


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"device": "cuda:2,3"}, "set replicas to 2"),
        ({"device": "cuda:2", "replicas": "2"}, "each of the 2 replicas"),
        ({"device": "cuda:2", "tp": "2"}, "name 2 GPUs"),
        ({"device": "cuda:2,2", "tp": "2"}, "a GPU of its own"),
        ({"tp": "0"}, "from 1 to 16"),
        ({"model": "upstream"}, "use none"),
        ({"refactor_model": "upstream"}, "set upstream too"),
    ],
)
def test_settings_that_disagree_are_refused(flags, words):
    with pytest.raises(KogdError, match=words):
        load_settings(flags)


def cache_of(name, users, free_bytes, **flags):
    """The tokens that the engine then has room for, and their share of the memory that the weights leave."""
    folder = ROOT / "bench/configs" / name
    order = msgspec.structs.replace(load_command(load_settings(flags)), users=users)
    config = read_config(folder, order.quantize)
    with (
        mock.patch("kogd_engine.diagnostics.inspection.resolve_device", return_value=META),
        mock.patch.object(memory, "_memory_bytes", return_value=(free_bytes, free_bytes)),
    ):
        size_bytes = native_loader.team_kv_bytes(str(folder), "cuda", order)
        pages = memory.plan_pages(config, META, torch.bfloat16, size_bytes)
    left_bytes = free_bytes - allocate_weights(config, META, torch.bfloat16).size_bytes
    return pages * PAGE_TOKENS, allocate_kv(config, pages, META, torch.bfloat16).nbytes / left_bytes


@pytest.mark.parametrize("name", ["Qwen2.5-Coder-0.5B", "Qwen2.5-Coder-7B", "laneformer-2b-it"])
def test_each_user_of_a_replica_adds_room_for_their_prompts(name):
    assert cache_of(name, 16, 140 * GB)[0] == cache_of(name, 31, 140 * GB, replicas="2")[0] == 16 * 16_384


@pytest.mark.parametrize(
    ("name", "flags"),
    [("Llama-3.1-8B", {}), ("Qwen2.5-Coder-7B", {"quantize": "fp8"}), ("Qwen3-Coder-30B-A3B-Instruct-FP8", {})],
)
def test_a_team_gets_no_less_than_one_user_and_no_more_than_half_of_what_is_free(name, flags):
    for free_bytes in (40 * GB, 53 * GB, 80 * GB):
        alone, pair, crowd = (cache_of(name, users, free_bytes, **flags) for users in (1, 2, 500))
        assert alone[0] <= pair[0] <= crowd[0] and 0.45 < crowd[1] <= 0.5


@pytest.mark.parametrize(
    ("flags", "devices"),
    [
        ({"tp": "2"}, [["cuda:0", "cuda:1"]]),
        ({"tp": "2", "device": "cuda:2,3"}, [["cuda:2", "cuda:3"]]),
        ({"tp": "2", "replicas": "2"}, [["cuda:0", "cuda:1"], ["cuda:2", "cuda:3"]]),
        ({"tp": "2", "replicas": "2", "device": "cuda:7,5,3,1"}, [["cuda:7", "cuda:5"], ["cuda:3", "cuda:1"]]),
    ],
)
def test_each_rank_takes_a_gpu_and_refactors_take_one_rank(monkeypatch, flags, devices):
    monkeypatch.setattr(ranks, "auto_device", lambda: "cuda")
    settings = load_settings(flags)
    orders = [[load_command(settings, "complete", replica, rank) for rank in (0, 1)] for replica in range(len(devices))]
    assert [list(map(ranks.take_device, group)) for group in orders] == devices
    assert load_command(settings, "refactor").ranks == 1


def test_under_torchrun_a_rank_takes_a_gpu_of_its_own_host():
    place = RankPlacement(rank=3, ranks=4, local_rank=1, local_ranks=2)
    settings = load_settings({"device": "cuda:4,6"}, place)
    order = load_command(settings)
    assert (settings.tp, order.rank, order.ranks, ranks.take_device(order)) == (4, 3, 4, "cuda:6")
    for flags, words in (({"tp": "2"}, "torchrun started 4 ranks"), ({"replicas": "2"}, "leave replicas out")):
        with pytest.raises(KogdError, match=words):
            load_settings(flags, place)


@pytest.mark.parametrize(
    ("gpus", "replicas", "cure"),
    [(5, "1", "one of: 1, 2, 4."), (5, "2", "one of: 1, 2."), (1, "1", "one of: 1."), (1, "2", "to 1 or fewer.")],
)
def test_more_ranks_than_gpus_are_refused_with_the_counts_that_work(monkeypatch, gpus, replicas, cure):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    order = msgspec.structs.replace(load_command(load_settings({"tp": "6", "replicas": replicas})), rendezvous="unused")
    with pytest.raises(EngineError, match=f"need a GPU each, and it has {gpus}.*{cure}$"):
        ranks.load_over_ranks(order, str(ROOT / "bench/configs/Qwen2.5-Coder-1.5B"), device="cuda:0")
