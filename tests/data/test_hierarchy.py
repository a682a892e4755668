from lupi_jax.data.hierarchy import families


def groups(labels):
    return {tuple(x for x, b in zip(labels, f, strict=True) if b) for f in families(labels).T}


def test_codes_share_chapters_and_groups():
    labels = ["038", "139", "140", "428.0", "4281", "410", "V58", "V10", "E879", "I50", "I21.4"]
    assert groups(labels) == {
        ("038", "139"),
        ("428.0", "4281", "410"),
        ("428.0", "4281"),
        ("V58", "V10"),
        ("I50", "I21.4"),
    }


def test_other_names_are_in_no_family():
    assert not groups(["death", "death in 7 days", "1", "2", "AKI", "ARDS", "T2DM", "T1DM"])
