"""One process of models.py: it prepares a contestant, and then times it whenever it is asked to."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

import kernjit
import kernjit.torch
from graph_timer import Replay
from whole_models import MODELS

EXACT = "f32"
CONTESTANTS = ("stock", "patch", "compiled", "kernjit", "compiled frozen", "kernjit frozen")


@dataclass(frozen=True)
class Job:
    label: str
    contestant: str
    dry_run: bool
    options: dict[str, Any]  # for kernjit's back end
    directory: str  # of its own, so that every cache starts cold


def _patched(module: Any) -> Any:
    kernjit.torch.patch(module)
    if isinstance(module.model, transformers.PreTrainedModel) and module.model._supports_attention_backend:
        kernjit.torch.register_attention()
        module.model.set_attn_implementation("kernjit")
    return module


def _contestant(job: Job, module: Any) -> Any:
    is_frozen = job.contestant.endswith("frozen")
    if job.contestant.startswith("kernjit"):
        options = job.options | {"freeze": is_frozen}
        return torch.compile(module, backend="kernjit", dynamic=False, options=options)
    if job.contestant.startswith("compiled"):
        torch._inductor.config.freezing = is_frozen  # Dynamo reads it too, so it cannot be an option
        return torch.compile(module, dynamic=False)
    return _patched(module) if job.contestant == "patch" else module


def _timer(job: Job, run: Any, inputs: tuple[Any, ...]) -> Callable[[], float]:
    if not job.dry_run:
        return Replay(run, [inputs], 0, calls=1).microseconds

    def on_the_cpu() -> float:
        start = time.perf_counter()
        run(*inputs)
        return (time.perf_counter() - start) * 1e6

    return on_the_cpu


def _kernel_times(job: Job, run: Any, inputs: tuple[Any, ...]) -> list[tuple[str, int, float]]:
    """Name, launches and microseconds in one call. With PDL, a kernel's time includes its wait."""
    activity = torch.profiler.ProfilerActivity.CPU if job.dry_run else torch.profiler.ProfilerActivity.CUDA
    replay = None if job.dry_run else Replay(run, [inputs], 0, calls=1)
    with torch.profiler.profile(activities=[activity]) as profile:
        if replay is None:
            run(*inputs)
        else:
            replay.graph.replay()
            torch.cuda.synchronize()
    launches: Counter[str] = Counter()
    times: dict[str, float] = {}
    for event in profile.events():
        if job.dry_run or event.device_type == torch.autograd.DeviceType.CUDA:
            name = event.name.rstrip("0123456789_") if event.name.startswith("triton") else event.name
            launches[name] += 1
            times[name] = times.get(name, 0) + event.time_range.elapsed_us()
    return sorted(((name, launches[name], total) for name, total in times.items()), key=lambda row: -row[2])


def _widen(module: Any) -> None:
    """To f32. A freed 16-bit block is too small to reuse, so the allocator would keep every one."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point():
            tensor.data = tensor.data.float()
            torch.cuda.empty_cache()


def _prepare(job: Job) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    model = next(one for one in MODELS if one.label == job.label)
    module, inputs = model.build("cpu" if job.dry_run else "cuda", job.dry_run)
    if job.contestant == EXACT:
        torch.backends.cudnn.allow_tf32 = False
        _widen(module)
        inputs = tuple(one.float() if one.is_floating_point() else one for one in inputs)
    else:
        torch.backends.cudnn.benchmark = True
    run, start = _contestant(job, module), time.perf_counter()
    result = run(*inputs).float().cpu().numpy()
    seconds, launches = time.perf_counter() - start, kernjit.counters()["launches"]
    if job.contestant != EXACT:
        run(*inputs)
    reports = [str(report) for report in kernjit.torch.compile_reports()]
    calls = kernjit.counters()["launches"] - launches
    return run, inputs, {"result": result, "first_call": seconds, "reports": reports, "calls": calls}


def serve(job: Job, pipe: Connection) -> None:
    """Answers "time" and "kernels" until the pipe is closed."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{job.directory}/inductor"
    os.environ["TRITON_CACHE_DIR"] = f"{job.directory}/triton"
    kernjit.configure(cache_dir=f"{job.directory}/kernjit")
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    run, inputs, prepared = _prepare(job)
    if job.contestant == EXACT:
        pipe.send(prepared)
        return
    microseconds = _timer(job, run, inputs)
    torch.cuda.empty_cache()
    pipe.send(prepared)
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(microseconds() if pipe.recv() == "time" else _kernel_times(job, run, inputs))
