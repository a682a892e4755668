import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lupi_jax.errors import InputError
from lupi_jax.tables import write_table

TEXT = ["=1+1", "+a", "-a", "@a", " =a", "-5", 'a,"b"\nc', "'; drop", "038"]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("form", [dict, pa.table])
def test_text_cannot_run_in_a_spreadsheet(tmp_path, name, form):
    write_table(tmp_path / name, form({"=id": TEXT, "p": -np.arange(9, dtype=np.float32) - 0.5}))
    back = pd.read_csv(tmp_path / name, dtype={"'=id": str})
    assert back["'=id"].tolist() == ["'" + text for text in TEXT[:5]] + TEXT[5:]
    np.testing.assert_array_equal(back["p"], -np.arange(9) - 0.5)


def test_parquet_keeps_text_as_it_is(tmp_path):
    scores = np.arange(18.0).reshape(9, 2)
    write_table(tmp_path / "t.parquet", {"=id": np.array(TEXT, dtype=object), "p": scores[:, 1]})
    back = pd.read_parquet(tmp_path / "t.parquet")
    assert back.to_dict("list") == {"=id": TEXT, "p": scores[:, 1].tolist()}


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        write_table(tmp_path / "t.xlsx", {"a": ["b"]})
    assert not list(tmp_path.iterdir())
