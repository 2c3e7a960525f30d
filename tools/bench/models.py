"""Times whole models with random weights: stock, under torch.compile, and patched. Needs a GPU."""

import copy
import sys
from typing import Any

import torch
import transformers

import contest
import kernjit
import kernjit.torch
import model_configs
from graph_timer import Contestant, Replay, median_microseconds
from vae import vae_decoder

CONTEXT = 1024
ROUNDS = 7
ALLOWED_ERROR_RATIO = 1.25  # over the stock model's own error against f32


class FullCache:
    """A preallocated KV cache whose last slot each step fills, so that a replay repeats the same work."""

    def __init__(self, config: Any, batch: int) -> None:
        shape = (batch, config.num_key_value_heads, CONTEXT, config.head_dim)
        self.tensors = [
            torch.randn(shape, dtype=torch.bfloat16, device="cuda")
            for _ in range(2 * config.num_hidden_layers)
        ]

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        pair = self.tensors[2 * layer : 2 * layer + 2]
        for tensor, new in zip(pair, (keys, values), strict=True):
            tensor[:, :, -1:] = new
        return pair[0].to(keys.dtype), pair[1].to(keys.dtype)


def sharing_weights(model: Any) -> Any:
    return copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})


def decode_step(model: Any, cache: FullCache) -> Contestant:
    """Every key is seen, so there is no mask, and stock PyTorch takes its fastest attention."""

    def step(tokens: Any, positions: Any) -> Any:
        hidden = model.model.embed_tokens(tokens)
        rotation = model.model.rotary_emb(hidden, positions)
        for layer in model.model.layers:
            hidden = layer(hidden, position_embeddings=rotation, past_key_values=cache)
        return model.lm_head(model.model.norm(hidden))

    return step


def race(label: str, contestants: dict[str, Contestant], inputs: tuple[Any, ...], wanted: Any) -> None:
    launches = kernjit.counters()["launches"]
    errors = {name: contest.relative_error(run(*inputs), wanted) for name, run in contestants.items()}
    launches = kernjit.counters()["launches"] - launches
    if not errors["patched"] <= ALLOWED_ERROR_RATIO * errors["stock"]:
        sys.exit(f"{label}: the errors against f32 are {errors}")
    times = median_microseconds(
        {name: Replay(run, [inputs], 0, calls=1) for name, run in contestants.items()}, ROUNDS
    )
    lead = times["stock"] / times["patched"]
    contest.print_row(
        label,
        times,
        contestants,
        f"{lead:.2f}",
        f"{errors['stock']:.1e}",
        f"{errors['patched']:.1e}",
        str(launches),
    )


def llama(batches: list[int]) -> None:
    with torch.device("cuda"):
        stock = transformers.AutoModelForCausalLM.from_config(
            model_configs.llama_3_1_8b(), dtype=torch.bfloat16, attn_implementation="sdpa"
        ).eval()
    exact = copy.deepcopy(stock).float()
    patched = sharing_weights(stock)
    kernjit.torch.patch(patched)
    kernjit.torch.register_attention()
    patched.set_attn_implementation("kernjit")
    for batch in batches:
        cache = FullCache(stock.config, batch)
        inputs = (
            torch.randint(stock.config.vocab_size, (batch, 1), device="cuda"),
            torch.full((batch, 1), CONTEXT - 1, device="cuda"),
        )
        contestants = {
            "stock": decode_step(stock, cache),
            "compiled": torch.compile(decode_step(stock, cache), dynamic=False),
            "patched": decode_step(patched, cache),
        }
        race(f"Llama 3.1 8B, batch {batch}", contestants, inputs, decode_step(exact, cache)(*inputs).double())


def vae(label: str) -> None:
    stock = vae_decoder().cuda().half()
    latents = torch.randn(1, 4, 128, 128, device="cuda").half()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wanted = copy.deepcopy(stock).float()(latents.float()).double()
    torch.backends.cudnn.benchmark = True
    patched = sharing_weights(stock)
    kernjit.torch.patch(patched)
    contestants = {"stock": stock, "compiled": torch.compile(stock, dynamic=False), "patched": patched}
    race(label, contestants, (latents,), wanted)


def main() -> None:
    only = contest.start(__doc__)
    contest.print_header(
        "Model", "Stock", "Compiled", "Patched", "Lead", "Stock's error", "Patched error", "kernjit calls"
    )
    if batches := [batch for batch in (1, 32) if only.search(f"Llama 3.1 8B, batch {batch}")]:
        llama(batches)
    if only.search(label := "SDXL VAE decoder, 1024 px"):
        vae(label)


if __name__ == "__main__":
    main()
