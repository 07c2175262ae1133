"""Converting a checkpoint."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from .errors import InvalidInputError
from .utils import PathLike, refuse_revision

_PROGRAM = Path(__file__).parent / "bin" / "treadle"


def convert(
    hf_path: PathLike,
    mlx_path: PathLike = "mlx_model",
    quantize: bool = False,
    q_group_size: int | None = None,
    q_bits: int | None = None,
    q_mode: str = "affine",
    dtype: str | None = None,
    upload_repo: str | None = None,
    revision: str | None = None,
    dequantize: bool = False,
    quant_predicate: str | None = None,
    trust_remote_code: bool = False,
) -> None:
    """Runs `treadle convert`, which writes a folder that Treadle and mlx-lm load."""
    refuse_revision(revision)
    if upload_repo is not None:
        raise InvalidInputError("nothing is uploaded; convert without upload_repo, and then run 'hf upload'")
    if callable(quant_predicate):
        raise InvalidInputError("quant_predicate must be the name of a recipe, such as mixed_3_6")
    flags = {
        "hf-path": os.fspath(hf_path),
        "mlx-path": os.fspath(mlx_path),
        "quantize": quantize,
        "q-group-size": q_group_size,
        "q-bits": q_bits,
        "q-mode": q_mode if q_mode != "affine" else None,
        "quant-predicate": quant_predicate,
        "dtype": dtype,
        "dequantize": dequantize,
        "trust-remote-code": trust_remote_code,
    }
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    arguments = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
    with subprocess.Popen(
        [_PROGRAM, "convert", *arguments], stderr=subprocess.PIPE, errors="replace"
    ) as process:
        try:
            messages = process.communicate()[1]
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)  # It then removes what it has written.
            raise
    notes, _, error = messages.partition("treadle: error: ")
    sys.stderr.write(notes)
    if process.returncode != 0:
        raise InvalidInputError(error.strip() or f"treadle convert ended with status {process.returncode}")
