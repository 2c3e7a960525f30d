"""Continuous batching over a paged cache, with chunked prefill, and CUDA graphs for decoding."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import kernjit
from model import PAGE_SIZE, PDL, Batch, Model

FLOAT_SETTINGS = ("temperature", "top_p", "min_p")


@dataclass(eq=False)
class Request:
    tokens: list[int]  # the prompt, and then what has been generated
    max_tokens: int
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int = 0  # of 31 bits
    stop_tokens: tuple[int, ...] = ()
    generated: int = 0
    cached: int = 0  # the tokens whose keys and values are in `pages`
    pages: list[int] = field(default_factory=list)

    def pages_needed(self) -> int:
        return -(-(len(self.tokens) + self.max_tokens - self.generated) // PAGE_SIZE)

    def slot_of(self, position: int) -> int:
        """-1 has no place in the cache, which is what padding wants."""
        return self.pages[position // PAGE_SIZE] * PAGE_SIZE + position % PAGE_SIZE if self.pages else -1

    def is_done(self) -> bool:
        return self.generated == self.max_tokens or (
            self.generated > 0 and self.tokens[-1] in self.stop_tokens
        )


Chunks = list[tuple[Request, range]]  # the positions that each request has in a step
PADDING = (Request([0], 1), range(1))


class Step:
    """A batch of one size. Its inputs are views of one buffer, which one copy fills and a graph can read."""

    def __init__(self, model: Model, chunks: Chunks) -> None:
        self.model = model
        self.width = -(-model.max_length // PAGE_SIZE)  # of the block table
        columns = self._columns(chunks)
        self.buffer = torch.empty(sum(map(len, columns.values())), dtype=torch.int32, device=model.device)
        views = dict(
            zip(columns, self.buffer.split([len(column) for column in columns.values()]), strict=True)
        )
        self.settings = {name: views.pop(name).view(torch.float32) for name in FLOAT_SETTINGS}
        self.settings |= {name: views.pop(name) for name in ("top_k", "seeds", "offsets")}
        views["pages"] = views["pages"].view(len(chunks), self.width)
        self.batch = Batch(**views, longest_chunk=max(len(positions) for _, positions in chunks))
        self.graph: torch.cuda.CUDAGraph | None = None

    def _columns(self, chunks: Chunks) -> dict[str, Tensor]:
        requests = [request for request, _ in chunks]
        each_token = [(request, position) for request, positions in chunks for position in positions]
        starts = [0, *itertools.accumulate(len(positions) for _, positions in chunks)]
        integers = {
            "tokens": [request.tokens[position] for request, position in each_token],
            "positions": [position for _, position in each_token],
            "slots": [request.slot_of(position) for request, position in each_token],
            "starts": starts,
            "last_tokens": [end - 1 for end in starts[1:]],
            "lengths": [positions.stop for _, positions in chunks],
            "top_k": [request.top_k for request in requests],
            "seeds": [request.seed for request in requests],
            "offsets": [request.generated for request in requests],
        }
        columns = {name: torch.tensor(values, dtype=torch.int32) for name, values in integers.items()}
        for name in FLOAT_SETTINGS:
            values = [getattr(request, name) for request in requests]
            columns[name] = torch.tensor(values, dtype=torch.float32).view(torch.int32)
        pages = torch.zeros((len(requests), self.width), dtype=torch.int32)
        for row, request in zip(pages, requests, strict=True):
            row[: len(request.pages)] = torch.tensor(request.pages, dtype=torch.int32)
        return columns | {"pages": pages.flatten()}

    def launch(self) -> None:
        self.logits = self.model(self.batch)
        self.sampled = kernjit.sample(self.logits, **self.settings, **PDL)

    def run(self, chunks: Chunks) -> list[int]:
        self.buffer.copy_(torch.cat(list(self._columns(chunks).values())))
        if self.graph is None:
            self.launch()
        else:
            self.graph.replay()
        sampled: list[int] = self.sampled.tolist()
        return sampled

    def capture(self, pool: Any) -> None:
        """After a run, which has loaded the kernels."""
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, pool):
            self.launch()


class Engine:
    def __init__(self, model: Model, step_tokens: int = 2048, step_requests: int = 256) -> None:
        self.model, self.step_tokens, self.step_requests = model, step_tokens, min(step_requests, step_tokens)
        self.free_pages = list(range(model.pages))
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.graphs: dict[int, Step] = {}  # by batch size
        self.pool: Any = None  # their memory, which they share

    def add(self, request: Request) -> None:
        most = min(self.model.max_length, self.model.pages * PAGE_SIZE)
        if not request.tokens or request.max_tokens < 1 or len(request.tokens) + request.max_tokens > most:
            raise ValueError(
                f"a request has {len(request.tokens)} tokens and asks for {request.max_tokens}; "
                f"it needs one of each, and at most {most} in all"
            )
        if not 0 <= min(request.tokens) <= max(request.tokens) < len(self.model.embedding):
            raise ValueError(f"a request has a token outside the vocabulary of {len(self.model.embedding)}")
        if max(abs(request.seed), abs(request.top_k)) >= 2**31:
            raise ValueError("a request's seed and top_k must be under 2**31")
        self.waiting.append(request)

    def stream(self) -> Iterator[tuple[Request, int]]:
        """Each new token, until every request is done. More may be added on the way."""
        while self.running or self.waiting:
            self._admit()
            chunks = self._schedule()
            for (request, positions), token in zip(chunks, self._run(chunks), strict=False):
                request.cached = positions.stop
                if request.cached < len(request.tokens):
                    continue  # more of its prompt is to come
                request.tokens.append(token)
                request.generated += 1
                if request.is_done():
                    self.running.remove(request)
                    self.free_pages += request.pages
                yield request, token

    def _admit(self) -> None:
        """A request gets all its pages at once, so none is ever preempted."""
        while (
            self.waiting
            and len(self.running) < self.step_requests
            and self.waiting[0].pages_needed() <= len(self.free_pages)
        ):
            request = self.waiting.popleft()
            request.pages = [self.free_pages.pop() for _ in range(request.pages_needed())]
            self.running.append(request)

    def _schedule(self) -> Chunks:
        """Decoding goes first, and prompts share what is left of the step."""
        chunks, room = [], self.step_tokens
        for request in sorted(self.running, key=lambda request: request.generated == 0):
            if count := min(len(request.tokens) - request.cached, room):
                chunks.append((request, range(request.cached, request.cached + count)))
                room -= count
        return chunks

    def _run(self, chunks: Chunks) -> list[int]:
        if self.model.device.type != "cuda" or any(len(positions) > 1 for _, positions in chunks):
            return Step(self.model, chunks).run(chunks)
        size = 1 << (len(chunks) - 1).bit_length()
        padded = chunks + [PADDING] * (size - len(chunks))
        if size in self.graphs:
            return self.graphs[size].run(padded)
        step = self.graphs[size] = Step(self.model, padded)
        sampled = step.run(padded)
        self.pool = self.pool or torch.cuda.graph_pool_handle()
        step.capture(self.pool)
        return sampled
