"""Each quantiser packs a matrix with its makers' code, and says what their code unpacks from that.

`quantise(weight)` returns the module's tensors and the float32 weights that they stand for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

Tensors = dict[str, torch.Tensor]
FP8 = torch.float8_e4m3fn


@dataclass
class Quantiser:
    config: dict[str, Any]
    quantise: Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]


def block_peaks(weight: torch.Tensor, rows: int | None, cols: int | None) -> torch.Tensor:
    """The largest magnitude in each block; None stands for a whole side."""
    size = (rows or weight.shape[0], cols or weight.shape[1])
    return torch.nn.functional.max_pool2d(weight.abs()[None], size, ceil_mode=True)[0]


def as_linear(weight: torch.Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight
    return linear


def integer_grid(weight: torch.Tensor, bits: int, group: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Scales, and zero points that vary, with room for every weight."""
    middle = 2 ** (bits - 1)
    scales = (block_peaks(weight, 1, group) / (middle - 3)).half().float()
    return scales, torch.randint(middle - 2, middle + 2, scales.shape)


def awq(group: int) -> Quantiser:
    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        scales, zeros = integer_grid(weight, 4, group)
        layer = WQLinear_GEMM.from_linear(as_linear(weight), 4, group, scales=scales.T, zeros=zeros.T)
        return layer.state_dict(), dequantize_gemm(
            layer.qweight, layer.qzeros, layer.scales.float(), 4, group
        ).T

    return Quantiser({"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}, quantise)


def gptq(bits: int, group: int, version: str = "gptq") -> Quantiser:
    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, cols = weight.shape
        size = group if group > 0 else cols
        module = qlinear_torch_zp if version == "gptq" else qlinear_torch
        layer = module.QuantLinear(bits, group, cols, rows, bias=False)
        layer.device = "cpu"
        layer.pack(as_linear(weight), *integer_grid(weight, bits, size), device="cpu")
        tensors = layer.state_dict() | {"g_idx": torch.arange(cols, dtype=torch.int32) // size}
        layer.scales = layer.scales.float()
        return tensors, layer(torch.eye(cols)).T

    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "checkpoint_format": version}
    return Quantiser(config, quantise)


def fp8(block: tuple[int, int] | None, name: str = "weight_scale_inv", exponents: bool = False) -> Quantiser:
    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        rows, cols = block or weight.shape
        scales = block_peaks(weight, rows, cols) / 448
        if exponents:
            scales = scales.log2().ceil().exp2()
        # Blocks at the edges are cut short, and transformers takes only whole ones.
        padding = (0, -weight.shape[1] % cols, 0, -weight.shape[0] % rows)
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(cols, 1)
        codes = (torch.nn.functional.pad(weight, padding) / spread).to(FP8)
        stored = scales.to(torch.float8_e8m0fnu) if exponents else scales if block else scales.reshape(())
        inside = (slice(weight.shape[0]), slice(weight.shape[1]))
        tensors = {"weight": codes[inside], name: stored, "activation_scale": torch.tensor(0.5)}
        return tensors, Fp8Dequantize(None)._dequantize_one(codes, stored, torch.float32)[inside]

    return Quantiser({"quant_method": "fp8", "weight_block_size": block}, quantise)


def compressed(format_name: str, **weights: Any) -> Quantiser:
    args = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(format_name)
    is_fp4 = args.type == "float" and args.num_bits == 4
    largest = 2 ** (args.num_bits - 1) - 1 if args.type == "int" else 6 if is_fp4 else 448
    block = args.block_structure or (None if args.strategy == "tensor" else 1, args.group_size)

    def quantise(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        scales = (block_peaks(weight, *block) / largest).bfloat16()
        state = {"weight": weight, "weight_scale": scales.flatten() if args.strategy == "tensor" else scales}
        if not args.symmetric:
            state["weight_zero_point"] = torch.randint(-2, 3, scales.shape, dtype=torch.int8)
        if is_fp4:
            whole = (440 / scales.float().max()).reshape(1)
            state |= {"weight_global_scale": whole, "weight_scale": (scales * whole).to(FP8).float()}
        tensors = compressor.compress(state, scheme)
        wide = tensors["weight_scale"].float()
        if is_fp4:  # Its decompressor always rounds to bfloat16.
            codes = unpack_fp4_from_uint8(tensors["weight_packed"], *weight.shape, dtype=torch.float32)
            return tensors, dequantize(codes, wide, args=args, global_scale=whole, dtype=torch.float32)
        return tensors, compressor.decompress(tensors | {"weight_scale": wide}, scheme)["weight"]

    groups = {"group_0": {"targets": ["Linear"], "weights": args.model_dump(mode="json")}}
    config = {"quant_method": "compressed-tensors", "format": format_name, "config_groups": groups}
    return Quantiser(config, quantise)


QUANTISERS = {
    "awq": awq(32),
    "awq-64": awq(64),
    "gptq": gptq(4, 32),
    "gptq-v2": gptq(4, 64, "gptq_v2"),
    "gptq-rows": gptq(4, -1),
    "gptq-8": gptq(8, 32),
    "fp8-blocks": fp8((48, 32)),
    "fp8-128": fp8((128, 128)),
    "fp8-exponents": fp8((32, 32), exponents=True),
    "fp8-tensor": fp8(None),
    "fp8-mistral": fp8(None, "qscale_weight"),
    "int4": compressed("pack-quantized", num_bits=4, strategy="group", group_size=32),
    "int4-zeros": compressed("pack-quantized", num_bits=4, strategy="group", group_size=32, symmetric=False),
    "int4-rows": compressed("pack-quantized", num_bits=4, strategy="channel", symmetric=False),
    "int8-zeros": compressed("pack-quantized", num_bits=8, strategy="group", group_size=64, symmetric=False),
    "float-rows": compressed("float-quantized", num_bits=8, type="float", strategy="channel"),
    "float-tensor": compressed("float-quantized", num_bits=8, type="float", strategy="tensor"),
    "float-blocks": compressed(
        "float-quantized", num_bits=8, type="float", strategy="block", block_structure=[16, 32]
    ),
    "nvfp4": compressed(
        "nvfp4-pack-quantized",
        num_bits=4,
        type="float",
        strategy="tensor_group",
        group_size=16,
        scale_dtype=FP8,
    ),
}
