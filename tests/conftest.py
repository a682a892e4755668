"""Four CPU devices, a private cache, and the real data where it exists."""

import os
from pathlib import Path

import jax
import pytest

import lupi_jax
from lupi_jax.cli import main
from lupi_jax.xla import in_train_loop
from tests import support

jax.config.update("jax_num_cpu_devices", 4)
# On a GPU: references are in full precision, and tests start processes that share the card.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
if jax.default_backend() != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile for a CPU as users do")


def pytest_configure(config):
    # Optimising machine code takes a third of the suite's time. Child processes follow suit.
    if jax.default_backend() == "cpu" and not config.getoption("--optimised"):
        jax.config.update("jax_disable_most_optimizations", True)
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"


def pytest_runtest_setup(item):
    if item.get_closest_marker("four_devices") and jax.device_count() < 4:
        pytest.skip("needs four devices: set JAX_PLATFORMS=cpu")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LUPI_JAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data. Skips only where the whole folder is absent."""
    if not DATA.is_dir():
        pytest.skip(f"real data not found at {DATA}")
    return DATA


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The folder of a small simulated cohort."""
    return support.write(support.simulate(), tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="session")
def trained(cohort, tmp_path_factory):
    """The workdir of a finished run on `cohort`. Tests copy it before they change it."""
    workdir = tmp_path_factory.mktemp("trained")
    lupi_jax.train(support.tiny({"data.root": cohort}), workdir)
    return workdir


@pytest.fixture(params=["avx2", "avx2 avx512f"])
def either_cpu(request, monkeypatch):
    """Each kind of x86 CPU, for which the train loop's float32 products take their own form."""
    monkeypatch.setattr("lupi_jax.xla.cpu_flags", lambda: set(request.param.split()))
    with in_train_loop(True):
        yield


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Returns its status and all that it printed."""

    def run(*argv):
        status = main([str(word) for word in argv])
        return status, "".join(capsys.readouterr())

    return run
