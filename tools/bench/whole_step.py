"""Times whole steps of examples/engine, from token ids to sampled ones, on random weights. Needs a GPU.

First a model of two such layers must give transformers' logits, in prefill and from a CUDA graph.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).parents[2] / "examples/engine"))

import contest
import model_configs
import random_models
from engine import Chunks, Engine, Request, Step
from graph_timer import Replay, median_microseconds
from model import PAGE_SIZE, Attention, Model

KEYS = 1024
PROMPT = 2048
CHECKED_LAYERS = 2
ALLOWED_ERROR = 3e-2
ROUNDS = 7

# A name, its config for a count of layers, its weights' form, and the batches that decode. 0 is the prefill.
MODELS: list[tuple[str, Callable[..., Any], str, list[int]]] = [
    ("Llama 3.1 8B", model_configs.llama_3_1_8b, "bf16", [1, 32, 0]),
    ("Llama 3.1 8B", model_configs.llama_3_1_8b, "fp8", [1, 32]),
    ("Llama 3.1 8B", model_configs.llama_3_1_8b, "int4", [1, 32]),
    ("Qwen3-30B-A3B", model_configs.qwen3_30b_a3b, "bf16", [1, 32]),
]


def engine_model(config: Any, form: str, batches: list[int]) -> Model:
    pages = max(max(batches) * KEYS, PROMPT) // PAGE_SIZE
    return Model(random_models.checkpoint(config, form), pages, PROMPT if 0 in batches else KEYS)


def check(label: str, config: Any, form: str, batches: list[int]) -> None:
    stock = random_models.stock_model(config, form, torch.float32)
    model = engine_model(config, form, batches)
    for batch in filter(None, batches):
        engine = Engine(model)
        requests = [Request(torch.randint(config.vocab_size, (40,)).tolist(), 3) for _ in range(batch)]
        for request in requests:
            engine.add(request)
        list(engine.stream())
        tokens = torch.tensor([request.tokens[:-1] for request in requests], device=model.device)
        wanted = stock(tokens, logits_to_keep=1).logits[:, 0]
        # The median, since a router's near tie may go either way in bf16.
        error = float(((engine.graphs[batch].logits - wanted).norm(dim=1) / wanted.norm(dim=1)).median())
        if not error <= ALLOWED_ERROR:
            sys.exit(f"{label}: the logits of a batch of {batch} are off by {error:.2g}")


def step_of(model: Model, batch: int) -> Replay:
    length = KEYS if batch else PROMPT
    pages = torch.randperm(model.pages)[: max(batch, 1) * length // PAGE_SIZE].split(length // PAGE_SIZE)
    chunks: Chunks = []
    for own in pages:
        tokens = torch.randint(len(model.embedding), (length,)).tolist()
        request = Request(tokens, 1, temperature=0.8, top_p=0.9, pages=own.tolist())
        chunks.append((request, range(length - 1 if batch else 0, length)))
    step = Step(model, chunks)
    step.run(chunks)
    return Replay(step.launch, [()], 0, calls=1)


def compiled_prefill(config: Any) -> Replay:
    """The layers are compiled one by one, which takes seconds and not minutes."""
    stock = random_models.stock_model(config, "bf16", torch.bfloat16).model
    layers = [torch.compile(layer, dynamic=False) for layer in stock.layers]
    head = random_models.weights_of(config, "bf16")[-2].values()

    def prefill(tokens: Any, positions: Any) -> Any:
        hidden = stock.embed_tokens(tokens)
        rotation = stock.rotary_emb(hidden, positions)
        for layer in layers:
            hidden = layer(hidden, position_embeddings=rotation)
        return (stock.norm(hidden[:, -1]) @ head.T).argmax(1)

    inputs = torch.randint(len(head), (1, PROMPT)).cuda(), torch.arange(PROMPT)[None].cuda()
    prefill(*inputs)
    return Replay(prefill, [inputs], 0, calls=1)


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header("Model and step", "kernjit", "torch.compile")
    for name, config_of, form, batches in MODELS:
        steps = {batch: f"batch {batch}" if batch else f"prefill of {PROMPT}" for batch in batches}
        labels = {batch: f"{name}, {form}, {step}" for batch, step in steps.items()}
        if not (batches := [batch for batch in batches if only.search(labels[batch])]):
            continue
        check(f"{name}, {form}", config_of(CHECKED_LAYERS), form, batches)
        torch.cuda.empty_cache()
        model = engine_model(config_of(), form, batches)
        for block in model.blocks:
            if isinstance(block, Attention):
                block.keys.normal_()
                block.values.normal_()
        for batch in batches:
            replays = {"kernjit": step_of(model, batch)}
            if batch == 0:
                replays["torch.compile"] = compiled_prefill(config_of())
            contest.print_row(
                labels[batch], median_microseconds(replays, ROUNDS), ("kernjit", "torch.compile")
            )
        del model, replays


if __name__ == "__main__":
    main()
