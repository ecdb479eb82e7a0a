"""A Pipeline on a table with text and missing cells: fit, audit, patch, save and serve."""

import argparse
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from category_encoders import CatBoostEncoder
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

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

# 1. Fit. This encoder gives the trees other values in fit than it gives later.
columns = make_column_transformer(
    (CatBoostEncoder(), ["job"]), (SimpleImputer(), ["income", "amount", "age"])
)
model = make_pipeline(columns, GradientBoostingClassifier(random_state=0)).fit(X_train, y_train)

# 2. Audit. With y_train, debias runs the encoder again to find what the trees saw.
report = debias.audit(model, X_new, y_new, X_train, y_train=y_train, cutoffs=0.3, groups="job")
report.save(output / "audit.html")
print(report.to_dict()["verdict"]["sentence"])

# 3. Patch.
patched = debias.wrap(model, X_train, y_train=y_train)
print(patched)

# 4. Save. The encoder is not scikit-learn's own, so whoever loads the file must name it.
patched.save(output / "loans.debias")
loaded = debias.load(output / "loans.debias", trusted=[CatBoostEncoder])

# 5. Serve.
shutil.rmtree(output / "loans", ignore_errors=True)
debias.mlflow.save_model(loaded, output / "loans", pyfunc_predict_fn="predict_proba")
served = mlflow.pyfunc.load_model(str(output / "loans"))
applicant = pd.DataFrame([{"job": "astronaut", "income": None, "amount": 9000, "age": 30}])
print(f"An unseen job and no income: risk {served.predict(applicant)[0, 1]:.3f}")
difference = abs(served.predict(X_new) - patched.predict_proba(X_new)).max()
print(f"Served and patched differ by {difference:g}")
print(f"To serve it over HTTP: mlflow models serve -m {output / 'loans'} --env-manager local")
