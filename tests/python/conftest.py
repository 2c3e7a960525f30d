import pytest
import torch

import kernjit

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, tmp_path_factory):
    """With a new runtime, whose counters start at 0."""
    base = tmp_path_factory.getbasetemp()
    is_worker = hasattr(request.config, "workerinput")  # xdist's workers share their parent's directory
    kernjit.configure(cache_dir=(base.parent if is_worker else base) / "kernels")
    torch.manual_seed(0)
    torch._dynamo.utils.counters.clear()  # they are global, and would carry over from other tests
    return request.param
