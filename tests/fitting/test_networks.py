import jax

import lupi_jax
from tests.support import simulate, tiny, write


def test_a_larger_cohort_compiles_nothing(tmp_path, caplog):
    config = tiny({"training.epochs": 1})
    lupi_jax.train(config, tmp_path / "a", write(simulate(240), tmp_path / "small"))
    with jax.log_compiles():
        lupi_jax.train(config, tmp_path / "b", write(simulate(5000), tmp_path / "large"))
    assert "Compiling" not in caplog.text
