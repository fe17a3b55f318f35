"""Checkpoints, written and read by the safetensors library."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
from safetensors.numpy import save_file

from tests.support import assert_same

METADATA = {"format": "pt", "note": "007 é"}
_TYPES = {"BF16": ml_dtypes.bfloat16, "F8_E4M3": ml_dtypes.float8_e4m3fn, "BOOL": "?"}
_TYPES |= {"F16": "f2", "F32": "f4", "F64": "f8", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}


def model(seed=0):
    """The names are in the order of their numbers."""
    shapes = {
        "a/b/kernel": ((5, 3), "f2"),
        "embed.weight": ((11, 6), "f4"),
        "empty": ((0, 6), "f4"),
        "h.2.bias": ((7,), ml_dtypes.bfloat16),
        "h.2.weight": ((8, 7), ml_dtypes.bfloat16),
        "h.10.weight": ((4, 5), ml_dtypes.float8_e4m3fn),
        "mask": ((3,), "?"),
        "position_ids": ((1, 30), "i8"),
        "scale": ((), "f8"),
    }
    random = np.random.RandomState(seed)
    tensors = {
        name: np.array(random.uniform(-9, 9, shape)).astype(dtype)
        for name, (shape, dtype) in shapes.items()
    }
    return tensors | {"position_ids": np.arange(30)[None]}


def write(path, tensors, metadata=METADATA):
    save_file(tensors, path, metadata)
    return path


def write_shards(folder, tensors, **more):
    """Write three shards, whose tensors take turns, and an index with `more` metadata."""
    Path(folder).mkdir(parents=True)
    homes = {name: f"model-0000{n % 3 + 1}-of-00003.safetensors" for n, name in enumerate(tensors)}
    for shard in set(homes.values()):
        write(f"{folder}/{shard}", {name: tensors[name] for name in homes if homes[name] == shard})
    index = {"metadata": {"total_size": 1, **more}, "weight_map": homes}
    Path(path := f"{folder}/model.safetensors.index.json").write_text(json.dumps(index))
    return path


def read(path):
    return {
        name: np.frombuffer(own["data"], _TYPES[own["dtype"]]).reshape(own["shape"])
        for name, own in safetensors.deserialize(Path(path).read_bytes())
    }


def metadata_of(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def read_shards(folder):
    """Return what a loader gets from an index, which must be true in every way."""
    index = json.loads(Path(folder, "model.safetensors.index.json").read_text())
    shards = {name: read(Path(folder, name)) for name in set(index["weight_map"].values())}
    assert index["weight_map"] == {name: shard for shard in shards for name in shards[shard]}
    tensors = {name: shards[shard][name] for name, shard in index["weight_map"].items()}
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in tensors.values())
    return tensors


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same(found[name], tensor)
