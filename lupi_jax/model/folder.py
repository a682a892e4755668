"""The model folder: model.json for names and settings, weights.npz for arrays, and no pickle."""

import dataclasses
import hashlib
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from lupi_jax import __version__
from lupi_jax.data.features import Features
from lupi_jax.errors import InputError
from lupi_jax.evaluation.calibration import Calibration
from lupi_jax.files import atomic, read_json, write_json
from lupi_jax.methods.base import Priors
from lupi_jax.model.model import Model, Predictor
from lupi_jax.model.network import Ensemble
from lupi_jax.model.refinement import Pooling, RandomFeatures, Refinement
from lupi_jax.model.tabular import Linear, Trees
from lupi_jax.settings.model import ModelSettings

FORMAT = 1


def save(model: Model, folder: Path) -> None:
    """Writes a new model folder, whole or not at all."""
    arrays: dict[str, Any] = {}

    def stored(node: Any) -> Any:
        """`node` as JSON, with each array replaced by its name in weights.npz."""
        if isinstance(node, np.ndarray | np.generic):
            arrays[name := f"a{len(arrays)}"] = node
            return {"array": name}
        if dataclasses.is_dataclass(node):
            return {
                field.name: stored(getattr(node, field.name)) for field in dataclasses.fields(node)
            }
        if isinstance(node, dict):
            return {key: stored(value) for key, value in node.items()}
        return [stored(item) for item in node] if isinstance(node, list | tuple) else node

    facts = {
        "format": FORMAT,
        "written_by": f"lupi_jax {__version__}",
        "method": model.method,
        "simulated": model.simulated,
        "kind": type(model.predictor).__name__.lower(),
        "labels": model.labels,
        "concepts": model.concepts,
        "training": model.training,
        "features": model.features.to_json(),
        "weights": stored({k: getattr(model, k) for k in ("predictor", "added", "calibration")}),
    }
    with atomic(folder) as scratch:
        write_json(scratch / "model.json", facts)
        np.savez(scratch / "weights.npz", **arrays)


def load(workdir: str | os.PathLike[str]) -> Model:
    """Opens the model of a workdir, or a model folder that was copied elsewhere."""
    folder = _folder(workdir)
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{workdir} holds no trained model: {folder / 'model.json'} is missing. Name the "
            "workdir of a finished `train`."
        )
    facts = read_json(folder / "model.json")
    try:
        if facts["format"] > FORMAT:
            raise InputError(
                f"{folder} has model format {facts['format']}, and this lupi_jax reads up to "
                f"{FORMAT}. Upgrade lupi_jax."
            )
        with (folder / "weights.npz").open("rb") as file, np.load(file) as arrays:
            weights = _with_arrays(facts["weights"], arrays)
        return Model(
            facts["method"],
            facts["simulated"],
            Features.from_json(facts["features"]),
            _predictor(facts["kind"], weights["predictor"]),
            [Linear(**head) for head in weights["added"]],
            facts["labels"],
            facts["concepts"],
            Calibration(**weights["calibration"]),
            facts["training"],
        )
    except InputError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The model in {folder} is damaged ({type(error).__name__}: {error}). Copy it again, "
            "or delete that folder and repeat the command that made it."
        ) from error


def digest(workdir: str | os.PathLike[str]) -> str:
    """Tells one saved model from another."""
    files = sorted(_folder(workdir).glob("*.*"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _folder(workdir: str | os.PathLike[str]) -> Path:
    return Path(workdir) if (Path(workdir) / "model.json").exists() else Path(workdir) / "model"


def _with_arrays(node: Any, arrays: Any) -> Any:
    if isinstance(node, dict):
        if node.keys() == {"array"}:
            return arrays[node["array"]]
        return {key: _with_arrays(value, arrays) for key, value in node.items()}
    return [_with_arrays(item, arrays) for item in node] if isinstance(node, list) else node


def _predictor(kind: str, fields: dict[str, Any]) -> Predictor:
    if kind == "ensemble":
        fields |= {
            "settings": ModelSettings(**fields["settings"]),
            "priors": Priors(*fields["priors"]),
        }
        if fields["refinement"] is not None:
            features, kernel, pooling = fields["refinement"]
            fields["refinement"] = Refinement(RandomFeatures(*features), kernel, Pooling(*pooling))
    return {"ensemble": Ensemble, "linear": Linear, "trees": Trees}[kind](**fields)
