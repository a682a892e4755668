"""Runs each page's Python and shell blocks in order, in a folder laid out like a checkout."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def runnable(page):
    """The README's set-up lines build environments, so .ci/run runs those itself."""
    return [(kind, code) for kind, code in BLOCK.findall(page.read_text()) if "-m venv" not in code]


@pytest.mark.docs
@pytest.mark.parametrize("page", [p for p in PAGES if runnable(p)], ids=lambda page: page.name)
def test_a_pages_blocks_run(page, tmp_path, request):
    checkout, blocks = tmp_path / "checkout", runnable(page)
    checkout.mkdir()
    for name in ("run.py", "configs", "examples", "benchmarks"):
        (checkout / name).symlink_to(ROOT / name)
    if any("shared/data" in code for _, code in blocks):
        (tmp_path / "shared").symlink_to(request.getfixturevalue("real_data").parent)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}

    # One Python program, so that later blocks see the names of earlier ones.
    shell = "__import__('subprocess').run(['bash', '-euc', {!r}], check=True)"
    program = "\n".join(code if kind == "python" else shell.format(code) for kind, code in blocks)
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=checkout, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_every_command_parses(page):
    from lupi_jax.arguments import parse
    from lupi_jax.settings.files import configure

    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for line in re.findall(r"python run\.py ([^`\n&]*)", text.replace("\\\n", " ")):
        if "..." not in line and "--help" not in line and line.strip():
            args = parse(shlex.split(re.sub(r"\$\w+", "0", line), comments=True))
            configure(None, args.overrides)
