"""Negate or reorder the features, and XGBoost predicts something else. Patched, the fits agree."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from xgboost import XGBRegressor

import debias

table = pd.read_csv(Path(__file__).with_name("cpu_performance.csv"))
X, y = table.drop(columns="target"), table["target"]
X_train, X_test, y_train, _ = train_test_split(X, y, random_state=0)
model = XGBRegressor().fit(X_train, y_train)


def compare(title, change, rivals):
    other = XGBRegressor().fit(change(X_train), y_train)
    patched = debias.wrap(model, X_train, rivals=rivals)
    patched_other = debias.wrap(other, change(X_train), rivals=rivals)
    print(title)
    for name, first, second in (("as fitted", model, other), ("patched", patched, patched_other)):
        difference = abs(first.predict(X_test) - second.predict(change(X_test)))
        print(f"  {name:9}  {(difference > 0.01).sum():2} differ, by up to {difference.max():.2f}")


print(f"Two XGBoost fits, asked about {len(X_test)} unseen computers.")
compare("With the features negated:", lambda rows: -rows, rivals=False)
compare("With the columns reversed (rivals=True):", lambda rows: rows.iloc[:, ::-1], rivals=True)
