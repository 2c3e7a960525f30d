"""Times the example engine's first token from a warmed layer, with no compile allowed. Needs a GPU.

It needs the kernjit command on the PATH or in this checkout's build/bin. The clock starts when Llama 3.1 8B's
random weights are loaded.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "examples/engine"))

import contest
import kernjit
import model_configs
import random_models
from engine import Engine, Request
from model import PAGE_SIZE, Model

PROMPT = 200
LENGTH = 256


def main() -> None:
    contest.start(__doc__)
    config = model_configs.llama_3_1_8b()
    target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        model = ("--model", f"{folder}/config.json", "--dtype", "bf16", "--max-tokens", str(LENGTH))
        warm = [contest.kernjit_command(), "warm", *model, "--target", target, "--output", f"{folder}/layer"]
        subprocess.run(warm, stdout=sys.stderr, check=True)
        kernjit.configure(cache_dir=f"{folder}/empty", cache_layers=f"{folder}/layer", on_miss="never")

        engine = Engine(Model(random_models.checkpoint(config, "bf16"), LENGTH // PAGE_SIZE, LENGTH))
        torch.cuda.synchronize()
        start = time.perf_counter()
        engine.add(Request(torch.randint(config.vocab_size, (PROMPT,)).tolist(), 2))
        for place, _ in zip(("first", "second"), engine.stream(), strict=True):
            print(f"The {place} token came after {time.perf_counter() - start:.3f} s")
        counters = kernjit.counters()
        print(f"{counters['compiles']} compiles, {counters['generic_launches']} generic launches")


if __name__ == "__main__":
    main()
