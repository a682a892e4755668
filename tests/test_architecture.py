import ast

from tests.support import ROOT

LAYERS = [
    "errors",
    "threads",
    "xla",
    "limits",
    "files",
    "settings",
    "tables",
    "nn",
    "losses",
    "convex",
    "text",
    "data",
    "evaluation",
    "training",
    "methods",
    "model",
    "fitting",
    "commands",
    "arguments",
    "cli",
]


def test_imports_run_one_way():
    wrong = []
    for path in (ROOT / "lupi_jax").rglob("*.py"):
        part = path.relative_to(ROOT / "lupi_jax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if part != "__init__" else []:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lupi_jax"):
                used = {f"{node.module}.{name.name}".split(".")[1] for name in node.names}
                wrong += [(path.name, x) for x in used & set(LAYERS[LAYERS.index(part) + 1 :])]
    assert not wrong
