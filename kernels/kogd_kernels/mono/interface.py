"""What the host and the monokernel share, defined once: constants, phases and the launch's arguments."""

import ctypes
import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

from kogd_kernels import drafting, fp8, layout
from kogd_kernels.mono import sizes

BLOCK_THREADS = 384
SHARED_BYTES = 227 * 1024  # all that a Hopper block may have

# A stall is reported as one word: the block plus one, the layer and the phase.
STALL_BLOCK_SHIFT = 20
STALL_LAYER_SHIFT = 8

# The kernel reports each token as one word: its id, its request, the pass's rows less one, and two flags.
REPORT_REQUEST_SHIFT = sizes.ID_BITS
REPORT_ROWS_SHIFT = REPORT_REQUEST_SHIFT + 3
REPORT_ENDS_PASS = 1 << REPORT_ROWS_SHIFT + 3
REPORT_ENDS_LAUNCH = REPORT_ENDS_PASS << 1


def _step(name: str) -> tuple[str, str, str]:
    """Waiting for the other blocks, working, and waiting for memory."""
    return f"{name}_wait", name, f"{name}_starved"


PHASES = (
    "plan",
    "embed",
    *_step("qkv"),
    *_step("attention"),
    "merge",
    *_step("delta"),
    *_step("output"),
    *_step("router"),
    "route",
    *_step("gate_up"),
    *_step("down"),
    "parts_wait",
    *_step("head"),
    "sample",
    "keep_drafts",
)


@dataclass(frozen=True)
class Tuning:
    """Settings of the weight stream and the polls. They change the speed and never the result."""

    in_flight_bytes: int  # of each block, from memory to its ring
    starved_in_flight_bytes: int  # the same, while its workers wait for memory
    stage_bytes: int = 37 * 1024  # the most that one stage holds
    prefetch_bytes: int = 256 * 1024  # how far beyond a full ring each block fetches into L2
    prefetch_bytes_per_cycle: int = 16
    route_prefetch_bytes: int = 128 * 1024  # of the next layer, while a router decides
    first_poll_cycles: int = 600

    @classmethod
    def for_layer(cls, block_bytes: int) -> Self:
        """A layer that nearly fits the ring is bound by hand-overs, which shallow queues speed up; a large one by
        bandwidth, which needs deep ones. The steps were measured on an H100."""
        if block_bytes < 300_000:
            return cls(40 * 1024, 60 * 1024)
        return cls(56 * 1024, (80 if block_bytes < 1_500_000 else 104) * 1024)


@dataclass(frozen=True)
class Specialisation:
    """Everything that shapes the binary."""

    sizes: sizes.Sizes
    is_float16: bool
    blocks: int  # of one rank
    rows: int = 1  # the most in a pass
    profile: bool = False
    tuning: Tuning | None = None  # by default, what suits the sizes
    is_self_test: bool = False
    # Two ways for one GPU to stand in for several: all ranks share its grid, or one rank has it and talks to itself.
    grid_ranks: int = 1
    is_looped_back: bool = False

    @property
    def program(self) -> str:
        if self.is_self_test:
            return "self_test.cu"
        return "laneformer.cu" if self.sizes.model_lanes else "hybrid.cu" if self.sizes.delta_layers else "dense.cu"

    @property
    def grid_blocks(self) -> int:
        """Lanes are equal slices, so a few blocks may be left over."""
        return self.grid_ranks * (self.blocks - self.blocks % self.sizes.slices)


# Each field is a C type and a name. A pointer to host memory is marked.
_DRAFT_STATE_FIELDS = tuple(("int", name) for name in ("anchor", "trust", "source", "length"))
_REQUEST_FIELDS = (
    ("const int*", "pages"),
    ("const unsigned char*", "healing"),
    ("const int*", "forced_ids"),
    ("float*", "logits"),
    ("int*", "history"),  # null without drafting
    ("const unsigned char*", "draft_worth"),
    ("int", "history_length"),
    ("DraftState", "draft_state"),
    ("int", "state"),
    ("int", "token"),
    ("int", "position"),
    ("int", "healing_state"),
    ("int", "forced_count"),
    ("int", "id_limit"),
    ("float", "temperature"),
    ("int", "top_k"),
    ("float", "top_p"),
    ("u32", "seed_word"),
    ("StopIds", "stop_ids"),
)
_MATRICES = ("qkv", "output", "gate_up", "down")
_TENSOR_FIELDS = (
    *(("const Element*", name) for name in ("embedding", "attention_norm", "head_norms", "mlp_norm", "final_norm")),
    *(("const void*", name) for name in (*_MATRICES, "router", "head")),
    *(("const Element*", f"{name}_bias") for name in _MATRICES),
    *(("const void*", f"delta_{name}") for name in ("projection", "output")),
    *(("const Element*", f"delta_{name}") for name in ("rates", "convolution", "norm")),
    ("const float*", "delta_decay"),
    ("float*", "states"),
    ("float*", "convolution_states"),
    ("Element*", "kv"),
    ("const float*", "rope_table"),
    ("short*", "routes"),
)
TENSOR_NAMES = tuple(name for _, name in _TENSOR_FIELDS)
_LAUNCH_FIELDS = (
    *_TENSOR_FIELDS,
    ("void*", "exchange"),
    ("RankLinks", "links"),
    ("u64*", "phase_cycles"),
    ("int*", "reports"),  # host
    ("const int*", "yield_flag"),  # host
    ("int*", "stall"),  # host
    ("u64", "stall_timeout_ns"),
    ("u32", "delay_cycles"),  # only where one GPU stands in for several
    ("int", "rank"),
    ("int", "page_count"),
    ("int", "state_slots"),
    ("int", "max_tokens"),
    ("int", "request_count"),
    ("Requests", "requests"),
)
_C_TYPES: dict[str, type] = {
    "int": ctypes.c_int32,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "float": ctypes.c_float,
    "StopIds": ctypes.c_int32 * layout.MAX_STOP_IDS,
    "DraftState": ctypes.c_int32 * len(_DRAFT_STATE_FIELDS),
}


def _structure(name: str, fields: tuple[tuple[str, str], ...], types: dict[str, type]) -> type[ctypes.Structure]:
    members = [(field, ctypes.c_void_p if kind.endswith("*") else types[kind]) for kind, field in fields]
    return type(name, (ctypes.Structure,), {"_fields_": members})


@functools.cache
def launch_structure(rows: int, ranks: int) -> type[ctypes.Structure]:
    arrays = {"Requests": _structure("Request", _REQUEST_FIELDS, _C_TYPES) * rows, "RankLinks": ctypes.c_void_p * ranks}
    return _structure("Launch", _LAUNCH_FIELDS, _C_TYPES | arrays)


def generated_header(specialisation: Specialisation) -> str:
    """The text of `generated.cuh`."""
    tuning = specialisation.tuning or Tuning.for_layer(specialisation.sizes.layer_bytes // specialisation.blocks)
    chosen = dataclasses.asdict(dataclasses.replace(specialisation, tuning=tuning))
    constants = chosen.pop("sizes") | chosen.pop("tuning") | chosen | {"slices": specialisation.sizes.slices}
    for namespace in (vars(layout), vars(drafting), vars(fp8), vars(sizes), globals()):
        constants |= {
            name: value
            for name, value in namespace.items()
            if name.isupper() and name[0] != "_" and isinstance(value, int)
        }

    def constant(name: str, value: float) -> str:
        kind = "u64" if name == "windowed_layers" else type(value).__name__
        return f"constexpr {kind} {name.upper()} = {str(value).lower()};"

    def structure(name: str, fields: tuple[tuple[str, str], ...]) -> str:
        return f"struct {name} {{ {' '.join(f'{kind} {field};' for kind, field in fields)} }};"

    launch_bytes = ctypes.sizeof(launch_structure(specialisation.rows, specialisation.sizes.ranks))
    lines = [
        "#pragma once",
        "using u32 = unsigned; using u64 = unsigned long long; using Element = unsigned short;",
        *(constant(name, value) for name, value in constants.items()),
        f"enum Phase {{ {', '.join(f'PHASE_{name.upper()}' for name in PHASES)}, PHASE_COUNT }};",
        "using StopIds = int[MAX_STOP_IDS];",
        structure("DraftState", _DRAFT_STATE_FIELDS),
        structure("Request", _REQUEST_FIELDS),
        "using Requests = Request[ROWS]; using RankLinks = void*[RANKS];",
        structure("Launch", _LAUNCH_FIELDS),
        "struct Launches { Launch ranks[GRID_RANKS]; };",
        f"static_assert(sizeof(Launch) == {launch_bytes});",
    ]
    return "\n".join(lines) + "\n"


def describe_stall(word: int) -> str:
    block, place = divmod(word, 1 << STALL_BLOCK_SHIFT)
    layer, phase = divmod(place, 1 << STALL_LAYER_SHIFT)
    return f"block {block - 1}, layer {layer}, phase {PHASES[phase]}"
