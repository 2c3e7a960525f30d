"""PyTorch's tensors, streams and graphs, and a warmed layer on a real GPU."""

import pytest
import torch
import torch.nn.functional as F

import kernjit

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_parameters_slices_and_bfloat16(device):
    x = torch.randn(4, 7, 3 * 96, device=device, dtype=torch.bfloat16)[..., 96:192]
    layer = torch.nn.LayerNorm(96, device=device)
    torch.testing.assert_close(kernjit.layer_norm(x, layer.weight, layer.bias), layer(x.float()).bfloat16())
    torch.testing.assert_close(kernjit.softmax(x), x.float().softmax(-1).bfloat16())


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e4m3fnuz"])
def test_fp8_is_pytorchs(device, dtype):
    x = torch.randn(16, 512, device=device)
    out, scales = torch.empty_like(x, dtype=getattr(torch, dtype)), torch.empty(16, 1, device=device)
    kernjit.rms_norm(x, out=out, dynamic_scales=scales)
    wanted = (F.rms_norm(x, (512,), eps=1e-5) / scales).cpu().to(out.dtype)
    assert (out.cpu().view(torch.uint8) == wanted.view(torch.uint8)).float().mean() > 0.999


def test_gradients_match_autograd_in_fp64(device):
    x, weight, bias, grad_out = (
        torch.randn(shape, device=device) for shape in ((700, 256), 256, 256, (700, 256))
    )
    mean, rstd = torch.empty(2, 700, device=device)
    kernjit.layer_norm(x, weight, bias, mean=mean, rstd=rstd)
    exact = [tensor.double().requires_grad_() for tensor in (x, weight, bias)]
    wanted = torch.autograd.grad(F.layer_norm(exact[0], (256,), *exact[1:]), exact, grad_out.double())
    for got, gradient in zip(
        kernjit.layer_norm_backward(grad_out, x, weight, mean, rstd), wanted, strict=True
    ):
        assert (got - gradient).norm() < 2e-6 * gradient.norm()


@needs_gpu
def test_a_first_call_inside_a_graph_capture_is_on_its_stream(tmp_path):
    kernjit.configure(cache_dir=tmp_path)
    x = torch.zeros(1, 200_000, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernjit.softmax(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1), atol=0, rtol=1e-5)


@needs_gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="weight: it is on the CPU, and x is on cuda:0"):
        kernjit.rms_norm(torch.ones(1, 8, device="cuda"), torch.ones(8))


@needs_gpu
def test_a_layer_warmed_with_no_gpu_serves_with_no_compiler(machine):
    config = machine.write(
        "config.json", {"model_type": "llama", "hidden_size": 4096, "torch_dtype": "bfloat16"}
    )
    target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    words = ("--model", config, "--max-tokens", 16384)
    machine.json("warm", *words, "--target", target, "-o", "layer", env={"CUDA_VISIBLE_DEVICES": ""})
    (machine.directory / "layer").rename(machine.directory / "moved")
    env = {"KERNJIT_NVRTC": "none", "KERNJIT_CACHE_DIR": "none", "KERNJIT_CACHE_LAYERS": "moved"}
    assert machine.json("cache", "verify", *words, env=env)["passed"]
    code = """
        import torch
        def check(x, row_counts):
            weight = torch.randn_like(x[0])
            wanted = torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), 1e-5).bfloat16()
            for rows in row_counts:
                torch.testing.assert_close(kernjit.rms_norm(x[:rows], weight)[-1], wanted[rows - 1])
            print(kernjit.counters()["compiles"], kernjit.counters()["generic_launches"])
        check(torch.randn(16384, 4096, device="cuda").bfloat16(), range(1, 16385))
        check(torch.randn(8, 5000, device="cuda").bfloat16(), [8])
        """
    assert machine.python(code, env=env) == "0 0\n0 1"


@needs_gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_group_norm_in_a_graph_on_two_streams(layout):
    images = [torch.randn(1, 320, 256, 256, device="cuda").contiguous(memory_format=layout) for _ in range(2)]
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        results = [kernjit.group_norm(images[0], 32)]
        with torch.cuda.stream(side):
            results.append(kernjit.group_norm(images[1], 32))
        torch.cuda.current_stream().wait_stream(side)
    for _ in range(3):
        for image in images:
            image.normal_(1, 2)
        graph.replay()
        for image, result in zip(images, results, strict=True):
            torch.testing.assert_close(result, F.group_norm(image.double(), 32).float())
            assert torch.equal(result, kernjit.group_norm(image, 32))
