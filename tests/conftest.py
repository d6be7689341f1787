import os

import hypothesis
import pytest

import workbench as wb
from workbench import gpu

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not gpu.find():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ.setdefault("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
    os.environ["WORKBENCH_PREBUILD"] = "0"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def open_study(tmp_path):
    def opened(problem="softmax", sizes=None, **options):
        if sizes is None and problem in ("softmax", "transpose", "layer_norm"):
            sizes = {"rows": 64, "cols": 256}
        return wb.Study(problem, sizes, results=tmp_path / "results", **options)

    return opened


@pytest.fixture
def study(open_study):
    return open_study()
