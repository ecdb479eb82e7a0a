"""A Pipeline on a table with text and missing cells: fit, audit, patch, export and serve."""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output
output.mkdir(parents=True, exist_ok=True)

# Made-up loans, in which a tenth of the incomes and jobs are missing.
rng, n_loans = np.random.default_rng(0), 3000
X = pd.DataFrame(
    {
        "job": rng.choice(["fixed", "freelance", "part time", "none"], n_loans),
        "income": rng.lognormal(10.5, 0.5, n_loans).round(-3),
        "amount": rng.integers(1, 60, n_loans) * 500,
        "age": rng.integers(18, 75, n_loans),
    }
)
risk = 3 * X.amount / X.income - X.age / 20 + (X.job != "fixed")
y = (risk + rng.logistic(size=n_loans) > 1).astype(int)
X[["job", "income"]] = X[["job", "income"]].mask(rng.random((n_loans, 2)) < 0.1)
X_train, X_new, y_train, y_new = train_test_split(X, y, train_size=800, random_state=0)

# 1. Fit.
columns = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["job"]),
    (SimpleImputer(), ["income", "amount", "age"]),
)
model = make_pipeline(columns, GradientBoostingClassifier(random_state=0)).fit(X_train, y_train)

# 2. Audit.
report = debias.audit(model, X_new, y_new, X_train, cutoffs=0.3, groups="job")
report.save(output / "audit.html")
print(report.to_dict()["verdict"]["sentence"])

# 3. Patch, and export. The file holds the encoder, the imputer and the patched trees.
patched = debias.wrap(model, X_train)
print(debias.export(patched, output / "loans.onnx", verify_on=X_new))

# 4. Serve. From here on nothing needs debias or scikit-learn.
session = onnxruntime.InferenceSession(output / "loans.onnx")
applicant = {"job": [["astronaut"]], "income": [[np.nan]], "amount": [[9000.0]], "age": [[30.0]]}
_, probabilities = session.run(None, applicant)
print(f"An unseen job and no income: risk {probabilities[0, 1]:.3f}")
served = session.get_modelmeta().custom_metadata_map["model_sha256"]
audited = report.to_dict()["identity"]["model_sha256"]
print(f"The served model is the audited one: {served == audited}")
