import subprocess
import sys

SCRIPT = """
import pathlib, sys
from lupi_jax.training import tensorboard
sys.path.insert(0, sys.argv[1])
tensorboard.import_writer_alone()
tensorboard.write_point(pathlib.Path(sys.argv[1]), 1, {"loss": 1.0})
print("written")
import torch
"""


def test_the_writer_leaves_pytorch_unloaded_but_importable(tmp_path):
    (tmp_path / "torch.py").write_text("print('loaded')\nTensor = list")
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], text=True)
    assert printed.split() == ["written", "loaded"]
