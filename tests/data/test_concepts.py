import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lupi_jax.commands.inputs import training_cohort
from lupi_jax.data import concepts
from tests.support import simulate, tiny


@pytest.mark.parametrize(("stays", "needed"), [(100, 2), (1492, 10), (22_043, 50)])
def test_the_threshold_scales_down(stays, needed):
    assert concepts.scaled_threshold(50, stays, 150) == needed


def test_tables_notes_and_later_hours_make_one_vocabulary(tmp_path):
    tables, train = simulate(), np.arange(160)
    (tmp_path / "terms.csv").write_text("concept,term\nlung infection,pneumonia\nflu,influenza\n")
    texts = ["Has pneumonia. No influenza."] * 100 + ["Well."] * 100 + ["Has influenza."] * 40
    tables["notes"] = pd.DataFrame({"stay_id": tables["stays"].stay_id, "text": texts})
    config = tiny({"data.future_hours": 2, "text.terms": tmp_path / "terms.csv"})
    cohort = training_cohort(config, tables)
    found = concepts.frequent(concepts.all_concepts(cohort, train, config), train, config)
    table = pd.DataFrame(found.dense(np.arange(240), len(found.names)), columns=found.names)

    assert table["lung infection"].tolist() == [1] * 100 + [0] * 140
    assert "flu" not in table
    assert table["drug 0"].sum() == (tables["concepts"].concept == "drug 0").sum()
    pulse = tables["series"].query("hour == 7").pulse.to_numpy("f")
    np.testing.assert_array_equal(
        table["later: pulse high, hours 7-8"], pulse > np.nanquantile(pulse[train], 0.75)
    )


def test_a_label_with_few_cases_lists_no_concepts():
    present = np.zeros((40, 2), np.uint8)
    present[:10, 0] = present[10:14, 1] = 1
    tied = concepts.tied_to_labels(
        concepts.Concepts(sparse.csr_array(present), ["a", "b"]), present
    )
    assert tied == [["a"], []]
