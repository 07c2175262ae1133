"""Run by scripts/check-packages.sh with an installed wheel: use_wheel.py MODEL QUESTION ON|OFF (CUDA)."""

import sys
from importlib.metadata import requires, version
from pathlib import Path

import treadle

name, question, cuda = sys.argv[1:]
package = Path(treadle.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert treadle.__version__ == version("treadle")
assert [requirement.partition(">")[0] for requirement in requires("treadle")] == ["numpy"]
assert ("is missing" in treadle.device_info("cuda").obstacle) == (cuda == "OFF")

model, tokenizer = treadle.load(name)
prompt = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
print(treadle.generate(model, tokenizer, prompt))
