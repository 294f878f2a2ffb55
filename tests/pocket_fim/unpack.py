"""`python tests/pocket_fim/unpack.py FOLDER` writes pocket-fim as an ordinary bfloat16 checkpoint."""

import shutil
import sys
from pathlib import Path

import safetensors.torch

_PACKED = Path(__file__).parent


def unpack(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for path in _PACKED.glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    tensors = safetensors.torch.load_file(_PACKED / "weights.int8")
    for name in [name for name in tensors if f"{name}.scale" in tensors]:
        tensors[name] = (tensors[name] * tensors.pop(f"{name}.scale").float()).flatten(1).bfloat16()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


if __name__ == "__main__":
    unpack(Path(sys.argv[1]))
