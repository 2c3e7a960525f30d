"""kernjit.configure takes what the variables take, and names what it does not."""

import json

import numpy as np
import pytest

import kernjit

X = np.ones((1, 8), "f4")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    kernjit.configure(cache_dir="none")


def test_a_list_of_paths_may_be_one_path_or_text(tmp_path):
    kernjit.configure(cache_dir="layer")
    kernjit.rms_norm(X)
    (tmp_path / "empty").mkdir()
    for layers in ("layer", b"layer", tmp_path / "layer", "empty:layer", ["empty", tmp_path / "layer"]):
        kernjit.configure(cache_dir="none", cache_layers=layers, tuning=None)
        kernjit.rms_norm(X)
        assert (kernjit.counters()["compiles"], kernjit.counters()["launches"]) == (0, 1)

    (tmp_path / "t.json").write_text(json.dumps({"format": 99}))
    for tuning in ("t.json", tmp_path / "t.json", ["t.json"]):
        with pytest.raises(kernjit.InvalidArgument, match=r"t\.json.*format"):
            kernjit.configure(tuning=tuning)


@pytest.mark.parametrize(
    ("size", "kept"), [("1G", True), ("none", True), (np.int64(1 << 30), True), ("1K", False)]
)
def test_the_cache_size_may_be_text(tmp_path, size, kept):
    kernjit.configure(cache_dir="cache", cache_max_size=size, max_kernels="10", on_miss="Compile")
    kernjit.rms_norm(X)
    kernjit.softmax(X)
    assert (len(list(tmp_path.glob("cache/**/*.kjit"))) == 2) == kept


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *((name, 3, TypeError) for name in ("cache_dir", "record", "nvrtc", "hiprtc", "cxx", "on_miss")),
        ("tuning", [3], TypeError),
        ("cache_layers", ["a:b"], kernjit.InvalidArgument),
        ("cache_max_size", 1.5, TypeError),
        ("cache_max_size", "large", kernjit.InvalidArgument),
        ("cache_max_size", -1, kernjit.InvalidArgument),
        ("max_kernels", 0, kernjit.InvalidArgument),
        ("max_kernels", "many", kernjit.InvalidArgument),
    ],
)
def test_a_bad_setting_is_named(name, value, error):
    with pytest.raises(error, match=f"^{name}: "):
        kernjit.configure(**{name: value})
