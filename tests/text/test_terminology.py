"""Term tables, UMLS files and their cache."""

import gzip

import pytest

from lupi_jax.errors import InputError
from lupi_jax.files import cache_dir
from lupi_jax.settings.text import CLINICAL_TYPES
from lupi_jax.text import Matcher, terminology
from lupi_jax.text.terminology import load_terms

# Made-up rows: CUI, LAT, TS, STR, SUPPRESS.
ATOMS = [
    ("C01", "ENG", "S", "lung infection", "N"),
    ("C01", "ENG", "P", "Pneumonia", "N"),
    ("C01", "SPA", "P", "neumonía", "N"),
    ("C01", "ENG", "S", "lung fever", "O"),
    ("C01", "ENG", "S", '"walking pneumonia', "N"),
    ("C01", "ENG", "S", "cold", "N"),
    ("C01", "ENG", "S", "chest trouble", "N"),
    ("C00", "ENG", "P", "Angina", "N"),
    ("C00", "ENG", "S", "chest trouble", "N"),
    ("C02", "ENG", "P", "Cold", "N"),
    ("C03", "ENG", "P", "Hospital", "N"),
    ("C04", "ENG", "P", "Negative", "N"),
    ("C05", "ENG", "P", "NA", "N"),
]
TYPES = {"T047|B|Disease or Syndrome": ["C00", "C01", "C02", "C05"],
         "T033|A|Finding": ["C01", "C04"], "T073|A|Manufactured Object": ["C03"]}  # fmt: skip
TEXT = "lung infection; neumonía; lung fever; cold; chest trouble; hospital; negative; NA"
EXPECTED = ["Pneumonia [C01]", "Cold [C02]", "Pneumonia [C01]", "NA [C05]"]


@pytest.fixture
def umls(tmp_path):
    rows = [f"{c}|{lat}|{ts}|L|PF|S|Y|A||||SAB|PT|1|{s}|0|{x}||\n" for c, lat, ts, s, x in ATOMS]
    (tmp_path / "MRCONSO.RRF").write_text("".join(rows), encoding="utf-8")
    rows = [f"{cui}|{kind}|AT||\n" for kind, cuis in TYPES.items() for cui in cuis]
    (tmp_path / "MRSTY.RRF").write_text("".join(rows))
    return tmp_path


def concepts(path, text=TEXT, types=CLINICAL_TYPES):
    return [m.concept for m in Matcher(load_terms(path, types)).find(text)]


def test_umls_by_folder_file_or_gzip(umls):
    assert concepts(umls) == concepts(umls / "MRCONSO.RRF") == EXPECTED
    for file in list(umls.iterdir()):
        (umls / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert concepts(umls) == EXPECTED


def test_semantic_types_by_identifier_or_name(umls):
    assert concepts(umls, types=["t073"]) == ["Hospital [C03]"]
    assert concepts(umls, types=["manufactured object"]) == ["Hospital [C03]"]
    with pytest.raises(InputError, match="Did you mean Finding"):
        concepts(umls, types=["Findings"])
    with pytest.raises(InputError, match="has no terms in English and of the types"):
        concepts(umls, types=["T999"])


def test_mrsty_is_needed_only_for_types(umls):
    (umls / "MRSTY.RRF").unlink()
    with pytest.raises(InputError, match=r"has no MRSTY\.RRF"):
        concepts(umls)
    assert "Hospital [C03]" in concepts(umls, types=())


@pytest.mark.parametrize("keep", [0, -20])
def test_a_cut_file_is_an_error(umls, keep):
    file = umls / "MRCONSO.RRF"
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"MRCONSO\.RRF is cut short"):
        concepts(umls)


def test_a_table_names_identifiers_by_their_first_term(tmp_path):
    table = tmp_path / "terms.csv"
    table.write_text("concept,term\n038,sepsis\n038,septicemia\n038,NA\nheart failure,CHF\n")
    assert concepts(table, "Septicemia, NA, CHF") == ["sepsis [038]"] * 2 + ["heart failure"]


def test_table_errors_name_the_place(tmp_path):
    table = tmp_path / "terms.csv"
    with pytest.raises(InputError, match="does not exist"):
        load_terms(table)
    table.write_text("concept,term\na,sepsis\n,fever\n")
    with pytest.raises(InputError, match="row 3, column concept"):
        load_terms(table)


def test_the_cache_is_used_renewed_and_mended(umls, monkeypatch):
    monkeypatch.setenv("LUPI_JAX_CACHE", str(umls / "cache"))
    assert concepts(umls) == EXPECTED
    with monkeypatch.context() as patch:
        patch.setattr(terminology.umls, "read_umls", None)
        assert concepts(umls) == EXPECTED
    (cached,) = cache_dir("terms").glob("*.npz")
    cached.write_bytes(cached.read_bytes()[:100])
    assert concepts(umls) == EXPECTED
    file = umls / "MRCONSO.RRF"
    file.write_bytes(file.read_bytes().replace(b"Cold", b"Gout"))
    assert concepts(umls, "gout") == ["Gout [C02]"]
