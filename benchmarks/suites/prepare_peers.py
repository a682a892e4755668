"""The `prepare` suite's peers: scripts that turn MIMIC-III into the same five Parquet tables.

They read only the columns that they need, with declared types, and check nothing.
"""

import duckdb
import numpy as np
import pandas as pd

from lupi_jax.data.sources.icd import procedure_name
from lupi_jax.data.sources.variables import CONVERSIONS, PACKAGED

HOURS = 48
# Each table of values: the id that joins it to stays, its value, and its mark of an error.
EVENTS = {
    "CHARTEVENTS": ("ICUSTAY_ID", "VALUENUM", "ERROR"),
    "LABEVENTS": ("SUBJECT_ID", "VALUENUM", None),
    "OUTPUTEVENTS": ("ICUSTAY_ID", "VALUE", "ISERROR"),
}


def catalogue():
    """The MIMIC-III items, and the names of the variables in order."""
    table = pd.read_csv(PACKAGED, dtype={"item": str}).query("source == 'mimic3'")
    names = list(table.variable.unique())
    items = table.query("table != 'derived'").astype({"item": int})
    return items.assign(place=items.variable.map(names.index)), names


def with_pandas(root, out):
    items, names = catalogue()

    def read(name, columns, **options):
        dates = [column for column in columns if column in ("INTIME", "DOB")]
        return pd.read_csv(root / f"{name}.csv.gz", usecols=columns, parse_dates=dates, **options)

    def write(name, table):
        table = table.rename(columns={"ICUSTAY_ID": "stay_id"})
        table.to_parquet(out / f"{name}.parquet", index=False)

    stays = read("ICUSTAYS", ["SUBJECT_ID", "HADM_ID", "ICUSTAY_ID", "INTIME"])
    stays = stays.merge(read("PATIENTS", ["SUBJECT_ID", "GENDER", "DOB"]))
    born, admitted = (stays[name].astype("datetime64[s]") for name in ("DOB", "INTIME"))
    stays["age"] = np.floor((admitted - born).dt.total_seconds() / 86400 / 365.25).clip(upper=90)
    stays = stays[stays.age >= 18].sort_values("INTIME").drop_duplicates("HADM_ID")
    codes = read("DIAGNOSES_ICD", ["HADM_ID", "ICD9_CODE"], dtype={"ICD9_CODE": str}).dropna()
    stays = stays[stays.HADM_ID.isin(codes.HADM_ID)]
    sex = stays.GENDER.map({"F": "Female", "M": "Male"})
    write("stays", stays[["ICUSTAY_ID", "age"]].assign(patient_id=stays.SUBJECT_ID, sex=sex))

    def of_stays(rows, column):
        return rows.merge(stays[["HADM_ID", "ICUSTAY_ID"]])[["ICUSTAY_ID", column]]

    code = codes.ICD9_CODE
    codes["label"] = code.str[:3].mask(code.str.startswith("E"), code.str[:4])
    write("labels", of_stays(codes, "label").drop_duplicates())
    drugs = read("PRESCRIPTIONS", ["HADM_ID", "DRUG"]).drop_duplicates()
    done = read("PROCEDURES_ICD", ["HADM_ID", "ICD9_CODE"], dtype={"ICD9_CODE": str})
    drugs["concept"] = "drug: " + drugs.DRUG
    done["concept"] = "procedure: " + ("9 " + done.ICD9_CODE).map(procedure_name)
    concepts = of_stays(pd.concat([drugs, done]), "concept")
    write("concepts", concepts.assign(concept=concepts.concept.str.lower()).drop_duplicates())
    notes = [
        chunk[(chunk.CATEGORY.str.strip() == "Discharge summary") & (chunk.ISERROR != 1)]
        for chunk in read(
            "NOTEEVENTS", ["HADM_ID", "CATEGORY", "ISERROR", "TEXT"], chunksize=50_000
        )
    ]
    write("notes", of_stays(pd.concat(notes), "TEXT").rename(columns={"TEXT": "text"}))

    sums, gases = [], []
    for table, (key, value, error) in EVENTS.items():
        own = items[items.table == table.lower()].set_index("item")
        own = own[["place", "valid_min", "valid_max"]].assign(
            convert=pd.Index(CONVERSIONS).get_indexer(own.convert)
        )
        numbers = dict.fromkeys(filter(None, [key, value, error]), "float64") | {"ITEMID": "int32"}
        types = numbers | {"CHARTTIME": object}
        for rows in read(table, list(types), dtype=types, chunksize=1_000_000):
            keep = rows.ITEMID.isin(own.index)
            rows = rows[keep & (rows[error] != 1) if error else keep]
            rows = rows.merge(stays[list({key, "ICUSTAY_ID", "INTIME"})], on=key)
            time = pd.to_datetime(rows.CHARTTIME, format="ISO8601")
            rows["second"] = (time - rows.INTIME).dt.total_seconds()
            rows = rows[rows.second.between(0, HOURS * 3600, "left")].join(own, on="ITEMID")
            rows = rows.rename(columns={value: "x"})
            for number, convert in enumerate(CONVERSIONS.values()):
                chosen = rows.convert == number
                rows.loc[chosen, "x"] = convert(rows.x[chosen].to_numpy())
            rows = rows[rows.x.between(rows.valid_min, rows.valid_max)]
            rows = rows[["ICUSTAY_ID", "second", "place", "x"]].astype({"ICUSTAY_ID": int})
            gases.append(rows[rows.place.isin([names.index("pao2"), names.index("fio2")])])
            sums.append(_hourly_sums(rows))

    gases = pd.concat(gases).sort_values("second")
    fio2 = gases[gases.place == names.index("fio2")].groupby(["second", "ICUSTAY_ID"]).x.mean()
    pao2 = gases[gases.place == names.index("pao2")]
    fio2 = fio2.rename("fio2").reset_index()
    ratio = pd.merge_asof(pao2, fio2, on="second", by="ICUSTAY_ID", tolerance=4 * 3600.0)
    ratio = ratio.assign(x=100 * ratio.x / ratio.fio2, place=names.index("pao2_fio2"))
    sums.append(_hourly_sums(ratio[ratio.x.between(20, 1000)]))
    total = pd.concat(sums).groupby(level=[0, 1, 2]).sum()
    is_urine = total.index.get_level_values("place") == names.index("urine_output")
    wide = (total["sum"] / total["count"].mask(is_urine, 1)).astype("float32").unstack()
    write("series", wide.rename(columns=dict(enumerate(names))).reset_index())


def _hourly_sums(rows):
    hour = (rows.second // 3600).astype(int).rename("hour")
    return rows.groupby(["ICUSTAY_ID", hour, "place"], sort=False).x.agg(["sum", "count"])


def with_duckdb(root, out):
    items, names = catalogue()
    db = duckdb.connect()
    db.sql("set enable_progress_bar = false")
    db.register("items", items)

    def csv(name, **types):
        types = f", types={types}" if types else ""
        return f"""read_csv('{root}/{name}.csv.gz', header=true, quote='"', escape='"'{types})"""

    def write(name, query):
        db.sql(query).write_parquet(str(out / f"{name}.parquet"))

    db.sql(f"create table codes as from {csv('DIAGNOSES_ICD', ICD9_CODE='text')}")
    db.sql(f"create table done as from {csv('PROCEDURES_ICD', ICD9_CODE='text')}")
    titles = db.sql("select distinct icd9_code as code from done").df()
    db.register("titles", titles.assign(title=("9 " + titles.code).map(procedure_name)))
    db.sql(f"""
        create table stays as
        select icustay_id, icustay_id as stay_id, hadm_id, subject_id, intime, gender,
            least(90, floor((epoch(intime) - epoch(dob)) / 86400 / 365.25)) as age
        from {csv("ICUSTAYS")} join {csv("PATIENTS", GENDER="text")} p using (subject_id)
        where age >= 18 and hadm_id in (select hadm_id from codes)
        qualify row_number() over (partition by hadm_id order by intime) = 1""")
    write(
        "stays",
        """select stay_id, subject_id as patient_id, age,
            case gender when 'F' then 'Female' when 'M' then 'Male' end as sex from stays""",
    )
    write(
        "labels",
        """select distinct stay_id, left(icd9_code, if(icd9_code like 'E%', 4, 3)) as label
        from codes join stays using (hadm_id)""",
    )
    write(
        "concepts",
        f"""select stay_id, 'drug: ' || lower(drug) as concept
        from {csv("PRESCRIPTIONS")} join stays using (hadm_id)
        union select stay_id, 'procedure: ' || lower(title)
        from done join titles on icd9_code = code join stays using (hadm_id)""",
    )
    write(
        "notes",
        f"""select stay_id, text as text
        from {csv("NOTEEVENTS", ISERROR="int")} join stays using (hadm_id)
        where trim(category) = 'Discharge summary' and iserror is distinct from 1""",
    )

    events = []
    for table, (key, value, error) in EVENTS.items():
        types = {"VALUE": "text", value: "double"} | ({error: "int"} if error else {})
        ids = ", ".join(map(str, items.item[items.table == table.lower()]))
        events.append(f"""
            select stay_id, itemid, {value} as raw, epoch(charttime) - epoch(intime) as second
            from {csv(table, **types)} join stays using ({key})
            where itemid in ({ids}) and second >= 0 and second < {HOURS * 3600}
            {f"and {error} is distinct from 1" if error else ""}""")
    db.sql(f"""
        create table cleaned as
        select stay_id, second, place::tinyint as place, case convert
            when 'f_to_c' then (raw - 32) * 5 / 9
            when 'lb_to_kg' then raw * 0.45359237
            when 'percent_if_fraction' then if(raw <= 1, raw * 100, raw) else raw end as x
        from ({" union all ".join(events)}) join items on itemid = item
        where x between valid_min and valid_max""")
    columns = ", ".join(
        f"({'sum' if name == 'urine_output' else 'avg'}(x) filter (place = {n}))::float as {name}"
        for n, name in enumerate(names)
    )
    write(
        "series",
        f"""with fio2 as (
            select stay_id, second, avg(x) as x from cleaned
            where place = {names.index("fio2")} group by all
        ), ratios as (
            select p.stay_id, p.second, {names.index("pao2_fio2")}, 100 * p.x / f.x as ratio
            from (from cleaned where place = {names.index("pao2")}) p
            asof join fio2 f on p.stay_id = f.stay_id and p.second >= f.second
            where p.second - f.second <= 4 * 3600 and ratio between 20 and 1000
        )
        select stay_id, floor(second / 3600)::int as hour, {columns}
        from (from cleaned union all from ratios) group by all order by 1, 2""",
    )
    db.close()
