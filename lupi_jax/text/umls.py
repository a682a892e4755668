"""Reads terms from UMLS's MRCONSO.RRF, for the semantic types that MRSTY.RRF gives."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lupi_jax.errors import InputError, suggest
from lupi_jax.text.cues import CUES, phrases
from lupi_jax.text.words import FUNCTION_WORDS

# The last column is what follows a row's closing "|".
_MRCONSO = "CUI LAT TS LUI STT SUI ISPREF AUI SAUI SCUI SDUI SAB TTY CODE STR SRL SUPPRESS CVF END"
_MRSTY = "CUI TUI STN STY ATUI CVF END"
_LONGEST_TERM = 120


def is_umls(path: Path) -> bool:
    """Whether `path` is a folder or an RRF file, and so no table."""
    return path.is_dir() or path.name.upper().endswith((".RRF", ".RRF.GZ"))


def umls_files(path: Path, semantic_types: Sequence[str]) -> list[Path]:
    """MRCONSO.RRF and, if it is needed, MRSTY.RRF. `path` is the first or a folder with both."""
    if path.is_dir():
        meta = path / "META"
        path = _find(meta if meta.is_dir() else path, "MRCONSO.RRF", "Name UMLS's META folder.")
    advice = "It holds the semantic types; set text.semantic_types to () to keep every type."
    return [path, _find(path.parent, "MRSTY.RRF", advice)] if semantic_types else [path]


def _find(folder: Path, name: str, advice: str) -> Path:
    for file in sorted(folder.iterdir()):
        if file.name.upper() in (name, f"{name}.GZ"):
            return file
    raise InputError(f"{folder} has no {name}. {advice}")


def read_umls(files: Sequence[Path], semantic_types: Sequence[str]) -> pa.Table:
    """The English, unsuppressed strings as `concept` and `term`, with `preferred` for names.

    Concepts with more strings come first, so that they win a string that several concepts share.
    """
    english = (pc.field("LAT") == "ENG") & (pc.field("SUPPRESS") == "N")
    columns = ["CUI", "LAT", "TS", "STT", "ISPREF", "STR", "SUPPRESS"]
    rows = _read(files[0], _MRCONSO, columns, english)
    if semantic_types:
        rows = rows.filter(pc.is_in(rows["CUI"], _concepts_of(files[1], semantic_types)))
    # UMLS lists "No", "Present" and "Mother" as findings.
    not_findings = FUNCTION_WORDS.union(*(phrases(CUES[role]) for role in "NDEFGTUSvhra"))
    term, lower = pc.field("STR"), pc.utf8_lower(pc.field("STR"))
    length = pc.utf8_length(term)
    useful = ~lower.isin(sorted(not_findings)) | (pc.utf8_is_upper(term) & (length <= 3))
    useful &= (length > 1) & (length <= _LONGEST_TERM)
    rows = rows.filter(useful & pc.match_substring_regex(term, r"\pL"))

    preferred = pc.and_(pc.equal(rows["TS"], "P"), pc.equal(rows["STT"], "PF"))
    preferred = pc.and_(preferred, pc.equal(rows["ISPREF"], "Y"))
    concept = rows["CUI"].combine_chunks().dictionary_encode().indices.to_numpy()
    order = np.argsort(-np.bincount(concept)[concept], kind="stable")
    table = pa.table({"concept": rows["CUI"], "term": rows["STR"], "preferred": preferred})
    return table.take(order)


def _concepts_of(path: Path, semantic_types: Sequence[str]) -> pa.Array:
    """The CUIs that have one of the types, given as identifiers or names."""
    rows = _read(path, _MRSTY, ["CUI", "TUI", "STY"], pc.scalar(True))
    pairs = rows.group_by(["TUI", "STY"]).aggregate([]).to_pylist()
    known = {name.lower(): pair["TUI"] for pair in pairs for name in pair.values()}
    wanted = []
    for name in map(str.strip, semantic_types):
        # A subset of UMLS may lack a type, so any well-formed identifier will do.
        if name.lower() not in known and not (
            len(name) == 4 and name[0] in "Tt" and name[1:].isdigit()
        ):
            hint = suggest(name, [pair["STY"] for pair in pairs])
            raise InputError(f"{path} has no semantic type {name!r}.{hint}")
        wanted.append(known.get(name.lower(), name))
    return rows.filter(pc.field("TUI").isin(wanted))["CUI"].combine_chunks()


def _read(path: Path, layout: str, columns: list[str], keep: pc.Expression) -> pa.Table:
    """Streams some rows and columns of a pipe-separated file that has no header or quoting."""
    try:
        with pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=layout.split(), block_size=1 << 23),
            pyarrow.csv.ParseOptions(delimiter="|", quote_char=False),
            pyarrow.csv.ConvertOptions(
                include_columns=columns, column_types=dict.fromkeys(columns, pa.string())
            ),
        ) as reader:
            return pa.Table.from_batches([batch.filter(keep) for batch in reader], reader.schema)
    except (pa.ArrowInvalid, OSError) as error:
        cause = str(error).split(": C")[0][:200]
        raise InputError(f"{path} is cut short or not in UMLS's RRF format: {cause}") from error
