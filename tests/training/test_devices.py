import os
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys, jax, numpy as np
from lupi_jax.training.devices import cache_compilations
cache_compilations()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
if "full" in sys.argv:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
jax.jit(lambda x: x + 1)(np.ones(3))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_compiled_code_is_cached_again_after_a_full_disk(tmp_path):
    def run(disk):
        environment = os.environ | {"LUPI_JAX_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-c", PROGRAM, disk]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    assert "File too large" in run("full")
    cold, warm = run("free"), run("free")
    assert "Warning" not in cold + warm
    assert "cache_hits" not in cold and "cache_hits" in warm
