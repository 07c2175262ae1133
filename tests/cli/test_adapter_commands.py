"""--adapter-path and `treadle fuse`."""

import numpy as np
import pytest

from model_files import TEXT, edit_json, read_tensors, write_adapter, write_tensors

UP = "model.layers.0.mlp.up_proj"


@pytest.fixture
def adapter(tmp_path):
    return write_adapter(tmp_path / "adapter")


def test_running_an_adapter_equals_fusing_it(cli, llama, adapter, tmp_path):
    base = cli.convert(llama, tmp_path / "base", "-q", "--dtype", "float32")
    fused = tmp_path / "fused"
    cli.output("fuse", "--model", base, "--adapter-path", adapter, "--save-path", fused, "--dequantize")
    runs = [(base, "--adapter-path", adapter), (fused,), (base,)]
    scores = [
        cli.scores(model, TEXT, "--device", "reference", *flags)["perplexity"] for model, *flags in runs
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4) != scores[2]
    replies = [cli.reply(*run, "--device", "reference", "--prompt", "The loom", "-m", 12) for run in runs]
    assert replies[0] == replies[1] != replies[2]


def test_bench_verifies_with_the_adapter(cli, llama, adapter):
    assert "passed" in cli.output(
        "bench", "--model", llama, "--adapter-path", adapter, "-p", 8, "-g", 2, "-n", 1, "--verify"
    )


def test_a_disk_cache_knows_an_adapter_by_its_contents(cli, llama, adapter, tmp_path):
    flags = ("--prompt", TEXT, "-m", 12, "--adapter-path", adapter)
    first = cli.reply(llama, *flags, "--cache-dir", tmp_path / "cache")
    (write_adapter(tmp_path / "other", seed=1) / "adapters.safetensors").replace(
        adapter / "adapters.safetensors"
    )
    assert cli.reply(llama, *flags, "--cache-dir", tmp_path / "cache") == cli.reply(llama, *flags) != first


def configure(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", **changes)


def as_peft(**changes):
    return configure(peft_type="LORA", **changes)


def edit_tensors(changes):
    def spoil(folder):
        path = folder / "adapters.safetensors"
        tensors = read_tensors(path) | {
            name: one is not None and ("F32", one.astype("<f4")) for name, one in changes.items()
        }
        write_tensors(path, {name: one for name, one in tensors.items() if one})

    return spoil


FAULTS = {
    "no config": (lambda folder: (folder / "adapter_config.json").unlink(), "adapter_config.json is missing"),
    "no weights": (as_peft(), "adapter_model.safetensors is missing"),
    "dora": (configure(fine_tune_type="dora"), "'fine_tune_type' is 'dora'"),
    "full": (configure(fine_tune_type="full"), "'fine_tune_type' is 'full'"),
    "peft's dora": (as_peft(use_dora=True), "use_dora"),
    "saved modules": (as_peft(modules_to_save=["lm_head"]), "modules_to_save"),
    "changed base": (as_peft(init_lora_weights="pissa_niter_4"), "init_lora_weights"),
    "other method": (configure(peft_type="IA3"), "peft_type"),
    "no scale": (configure(lora_parameters={"rank": 4}), "lora_parameters.scale"),
    "other rank": (configure(lora_parameters={"rank": 8, "scale": 1}), "[64, 8]"),
    "other keys": (configure(lora_parameters={"rank": 4, "scale": 1, "keys": ["mlp.gate_proj"]}), "keys"),
    "fewer layers": (configure(num_layers=1), "num_layers"),
    "lone factor": (edit_tensors({f"{UP}.lora_b": None}), f"'{UP}.lora_a' lacks"),
    "other width": (edit_tensors({f"{UP}.lora_b": np.zeros((4, 96))}), f"'{UP}.lora_b' has the shape"),
    "diverged": (edit_tensors({f"{UP}.lora_b": np.full((4, 128), np.nan)}), "not finite"),
    "not a factor": (edit_tensors({f"{UP}.m": np.zeros(128)}), f"'{UP}.m' is not"),
    "no such module": (
        edit_tensors({f"model.layers.1.loom.lora_{factor}": np.zeros((4, 4)) for factor in "ab"}),
        "matches no",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", ["generate", "fuse"])
def test_faults_are_named(cli, llama, adapter, tmp_path, command, fault):
    spoil, message = FAULTS[fault]
    spoil(adapter)
    error = cli.error(command, "--model", llama, "--adapter-path", adapter, cwd=tmp_path)
    assert message in error and str(adapter) in error
    assert list(tmp_path.iterdir()) == [adapter]


def test_a_pattern_that_would_backtrack_for_ever_is_matched_at_once(cli, llama, adapter):
    factors = read_tensors(adapter / "adapters.safetensors")
    renamed = {
        f"base_model.model.{name[:-1]}{name[-1].upper()}.weight": (dtype, values.T.copy())
        for name, (dtype, values) in factors.items()
    }
    write_tensors(adapter / "adapter_model.safetensors", renamed)
    expected = cli.reply(llama, "--adapter-path", adapter, "-m", 4)
    as_peft(r=4, lora_alpha=8, rank_pattern={"((.*)*)*x": 2})(adapter)
    assert cli.reply(llama, "--adapter-path", adapter, "-m", 4, timeout=60) == expected
