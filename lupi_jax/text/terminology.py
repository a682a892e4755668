"""Loads the terms that `text.terms` names, through the cache, and names their concepts."""

import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax import files
from lupi_jax.errors import InputError
from lupi_jax.text import umls
from lupi_jax.text.terms import Terms, compile_terms

log = logging.getLogger(__name__)


def load_terms(path: Path, semantic_types: Sequence[str] = ()) -> Terms:
    """Reads a `concept,term` table or UMLS. Its concepts are named as by `concept_name`.

    The result is cached until the files, the types, or the code that normalises terms change.
    """
    if not path.exists():
        raise InputError(f"text.terms names {path}, which does not exist.")
    is_umls = umls.is_umls(path)
    sources = umls.umls_files(path, semantic_types) if is_umls else [path]
    code = Path(__file__).parent.glob("*.py")
    key = files.fingerprint([*sources, *code], tuple(semantic_types) if is_umls else None)
    cached = files.cache_dir("terms") / f"{key}.npz"
    with filelock.FileLock(cached.with_suffix(".lock")):
        if cached.exists():
            try:
                return Terms.load(cached)
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                log.warning("%s is damaged, and is made again.", cached)
        log.info("Reading the terms in %s", path)
        rows = umls.read_umls(sources, semantic_types) if is_umls else _read_term_table(path)
        if not len(rows):
            kind = " in English and of the types in text.semantic_types" if is_umls else ""
            raise InputError(f"{path} has no terms{kind}.")
        terms = _compile(rows)
        with files.atomic(cached) as scratch:
            terms.save(scratch)
    return terms


def concept_name(concept: str, term: str) -> str:
    """A concept that reads as words is its own name; an identifier becomes "term [identifier]"."""
    is_identifier = " " not in concept and any(map(str.isdigit, concept))
    if not is_identifier or term.casefold() == concept.casefold():
        return concept
    return f"{' '.join(term.split())} [{concept}]"


def _read_term_table(path: Path) -> pa.Table:
    from lupi_jax.tables import read_table

    table = read_table(path, ["concept", "term"])
    columns = {name: table.text(name) for name in ("concept", "term")}
    for name, column in columns.items():
        if (row := pc.index(column, "").as_py()) >= 0:
            raise table.fail(row, name, "it is empty")
    return pa.table({**columns, "preferred": np.zeros(len(table), bool)})


def _compile(rows: pa.Table) -> Terms:
    """A concept is named by its preferred row, or else its first.

    A term that several concepts share goes to the one that it names, or else to the first.
    """
    encoded = rows["concept"].combine_chunks().dictionary_encode()
    concept = encoded.indices.to_numpy()
    order = np.argsort(~rows["preferred"].to_numpy(), kind="stable")
    naming = order[np.unique(concept[order], return_index=True)[1]]
    labels = rows["term"].take(naming).to_pylist()
    names = list(map(concept_name, encoded.dictionary.to_pylist(), labels))

    is_synonym = np.ones(len(rows), bool)
    is_synonym[naming] = False
    order = np.argsort(is_synonym, kind="stable")
    terms = rows["term"].take(order).combine_chunks().dictionary_encode()
    once = order[np.unique(terms.indices.to_numpy(), return_index=True)[1]]
    return compile_terms(terms.dictionary.to_pylist(), concept[once], names)
