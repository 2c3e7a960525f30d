"""Tiny random checkpoints, and a run of the example engine that is held to transformers' logits."""

import json
import sys

import torch
import transformers

import kernjit
from manual import ROOT

sys.path.insert(0, str(ROOT / "examples/engine"))

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "head_dim": 16,
}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True}
PROMPTS = [list(range(5, 24)), [7, 3], [9]]


def save(folder, family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **(EXPERTS if family == "qwen3_moe" else {}))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    model.save_pretrained(folder)
    return model


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def check_engine(folder, reference, prompts, shard=None):
    """The first prompt takes several steps, and too few pages keep the last one waiting."""
    import engine
    from checkpoint import Checkpoint, Shard, open_files
    from model import Model

    class Recorded(Model):
        def __call__(self, batch):
            logits = super().__call__(batch)
            seen.extend(logits.cpu())
            return logits

    seen = []
    model = Recorded(
        Checkpoint(*open_files(str(folder)), torch.float32, torch.device("cpu"), shard or Shard()),
        pages=3,
        max_length=32,
    )
    runner = engine.Engine(model, step_tokens=8)
    requests = [engine.Request(list(prompt), max_tokens=3) for prompt in prompts]
    for request in requests:
        runner.add(request)
    assert len(list(runner.stream())) == 3 * len(prompts)
    assert sorted(runner.free_pages) == [0, 1, 2]
    for request in requests:
        wanted = reference(torch.tensor([request.tokens[:-1]])).logits[0, -3:].detach()
        assert wanted.argmax(1).tolist() == request.tokens[-3:]
        assert (wanted[:, None] - torch.stack(seen)).abs().amax(2).amin(1).max() < 1e-4


if __name__ == "__main__":  # under torchrun
    from generate import join_ranks

    check_engine(
        sys.argv[1], transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]), PROMPTS, join_ranks()[1]
    )
    print(
        "compiles and generic launches:",
        [kernjit.counters()[name] for name in ("compiles", "generic_launches")],
    )
    torch.distributed.destroy_process_group()
