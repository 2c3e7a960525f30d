"""Times transformers' `generate` with no graph, stock and patched. The CPU is the limit here. Needs a GPU."""

import copy
import statistics
import sys
import time
from typing import Any

import torch
import transformers

import contest
import kernjit.torch
import model_configs

PROMPT, TOKENS = 128, 32
ROUNDS = 7
MAX_RELATIVE_ERROR = 5e-2  # of one bf16 model's logits against another's


def milliseconds_a_token(model: Any, inputs: dict[str, Any]) -> float:
    start = time.perf_counter()
    model.generate(**inputs, min_new_tokens=TOKENS, max_new_tokens=TOKENS, pad_token_id=0).cpu()
    return (time.perf_counter() - start) * 1e3 / TOKENS


def main() -> None:
    only = contest.start(__doc__, "milliseconds a token")
    with torch.device("cuda"):
        stock = transformers.AutoModelForCausalLM.from_config(
            model_configs.llama_3_2_1b(), dtype=torch.bfloat16
        )
    patched = copy.deepcopy(stock.eval())
    kernjit.torch.patch(patched)
    kernjit.torch.register_attention()
    patched.set_attn_implementation("kernjit")
    models = {"stock": stock, "patched": patched}

    contest.print_header("Llama 3.2 1B", "Stock", "Patched", "Lead")
    for label, lengths in ("batch 1", [PROMPT]), ("batch 8, padded", range(PROMPT - 56, PROMPT + 1, 8)):
        if not only.search(label):
            continue
        mask = (torch.arange(PROMPT, 0, -1) <= torch.tensor(lengths)[:, None]).long().cuda()
        inputs = {"input_ids": torch.randint_like(mask, stock.config.vocab_size), "attention_mask": mask}
        wanted, got = (model(**inputs, logits_to_keep=1).logits for model in models.values())
        if not (error := contest.relative_error(got, wanted.double())) <= MAX_RELATIVE_ERROR:
            sys.exit(f"the patched model is off by {error:.2g} on {label}")
        rounds = [
            [milliseconds_a_token(model, inputs) for model in models.values()] for _ in range(1 + ROUNDS)
        ]
        times = dict(zip(models, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))
        contest.print_row(label, times, models, f"{times['stock'] / times['patched']:.3f}")


if __name__ == "__main__":
    main()
