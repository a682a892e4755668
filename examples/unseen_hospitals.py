"""Predicts death in hospital at hospitals that gave no training labels.

    python examples/unseen_hospitals.py PATH/TO/eicu-demo

Marginal transfer sees a new hospital's unlabelled patients, and can adapt to its case mix. The
pooled model is the same kernel machine with all hospitals taken as alike. Features are what
eICU's patient and lab tables hold by the end of the first day in the unit.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

from lupi_jax.convex import LamCV, MarginalTransferClassifier
from lupi_jax.errors import InputError
from lupi_jax.tables import find_table

LABS = ["BUN", "creatinine", "bicarbonate", "sodium", "glucose", "WBC x 1000", "Hgb", "lactate"]
DAY = 24 * 60  # eICU counts minutes from admission to the unit.


def read(folder, name, **options):
    path = find_table(folder, name)
    if path is None:
        raise InputError(f"{folder} has no {name} table. Give the folder of eICU's CSV files.")
    return pd.read_csv(path, **options)


def first_day(folder):
    """Features, outcome and hospital of one stay for each patient who stayed at least a day."""
    stays = read(folder, "patient", index_col="patientunitstayid", dtype={"age": str}).sort_index()
    stays = stays[stays.unitdischargeoffset >= DAY].dropna(subset="hospitaldischargestatus")
    stays = stays.drop_duplicates("uniquepid")
    columns = ["patientunitstayid", "labresultoffset", "labname", "labresult"]
    labs = pd.concat(
        chunk[chunk.labname.isin(LABS) & chunk.labresultoffset.between(0, DAY, inclusive="left")]
        for chunk in read(folder, "lab", usecols=columns, chunksize=10**6)
    )
    features = pd.DataFrame(
        {
            "age": pd.to_numeric(stays.age.replace("> 89", "90")),
            "male": stays.gender == "Male",
            "weight": stays.admissionweight,
            "minutes in hospital before the unit": -stays.hospitaladmitoffset,
            "from surgery": stays.unitadmitsource.isin(["Operating Room", "Recovery Room", "PACU"]),
            "from a ward": stays.unitadmitsource == "Floor",
        }
    ).join(labs.pivot_table("labresult", "patientunitstayid", "labname"))
    died = stays.hospitaldischargestatus == "Expired"
    return features.to_numpy(float), died.to_numpy(), stays.hospitalid.to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of eICU's CSV files")
    try:
        X, died, hospital = first_day(parser.parse_args().folder)
    except InputError as error:
        parser.error(str(error))
    print(f"{len(X)} patients, {died.sum()} deaths, {len(set(hospital))} hospitals")

    for name, width in {"pooled": 1e6, "marginal transfer": None}.items():
        model = MarginalTransferClassifier(
            loss="logistic", task_bandwidth=width, n_components=256, tol=1e-4
        )
        aucs = []
        for train, test in GroupKFold(5).split(X, died, hospital):
            scale = make_pipeline(QuantileTransformer(n_quantiles=100), SimpleImputer())
            search = LamCV(model, [1e-2, 1e-3, 1e-4], cv=3)
            search.fit(scale.fit_transform(X[train]), died[train], tasks=hospital[train])
            scores = search.decision_function(scale.transform(X[test]), tasks=hospital[test])
            aucs.append(roc_auc_score(died[test], scores))
        print(
            f"{name}: AUC {np.mean(aucs):.3f} (SD {np.std(aucs, ddof=1):.3f}) at unseen hospitals"
        )


if __name__ == "__main__":
    main()
