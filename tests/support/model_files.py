"""Reads and edits the files of a model folder."""

import json

import numpy as np

TEXT = "The weaver presses the treadle, and the shuttle carries the thread across the loom.\n" * 12
STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U32": "<u4"}


def read_json(path):
    return json.loads(path.read_text())


def edit_json(path, remove=(), **changes):
    kept = {key: value for key, value in read_json(path).items() if key not in remove}
    path.write_text(json.dumps(kept | changes))


def read_tensors(path):
    """From each name to its type and its array; bfloat16 stays raw."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        first, last = entry["data_offsets"]
        array = np.frombuffer(data[start + first : start + last], STORAGE[entry["dtype"]])
        tensors[name] = entry["dtype"], array.reshape(entry["shape"])
    return tensors


def write_tensors(path, tensors):
    header, end = {}, 0
    for name, (dtype, array) in tensors.items():
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end + array.nbytes]}
        end += array.nbytes
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, array in tensors.values():
            file.write(array.tobytes())


def weights_of(folder):
    return {
        name: one for path in folder.glob("model*.safetensors") for name, one in read_tensors(path).items()
    }


def floats(tensor):
    dtype, array = tensor
    return (array.astype("<u4") << 16).view("<f4") if dtype == "BF16" else array.astype("<f4")


def write_adapter(folder, seed=0):
    """A random LoRA folder in mlx-lm's layout, for the golden Llama."""
    random = np.random.default_rng(seed)
    tensors = {}
    for layer in range(2):
        for factor, shape in (("a", (64, 4)), ("b", (4, 128))):
            values = random.normal(0, 0.2, shape).astype("<f4")
            tensors[f"model.layers.{layer}.mlp.up_proj.lora_{factor}"] = "F32", values
    folder.mkdir()
    write_tensors(folder / "adapters.safetensors", tensors)
    config = {"fine_tune_type": "lora", "num_layers": 2, "lora_parameters": {"rank": 4, "scale": 2.0}}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
