"""Negate every feature, and XGBoost predicts something else. Patched, the two fits agree."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from xgboost import XGBRegressor

import debias

table = pd.read_csv(Path(__file__).with_name("cpu_performance.csv"))
X, y = table.drop(columns="target"), table["target"]
X_train, X_test, y_train, _ = train_test_split(X, y, random_state=0)

model = XGBRegressor().fit(X_train, y_train)
mirror = XGBRegressor().fit(-X_train, y_train)
before = abs(model.predict(X_test) - mirror.predict(-X_test))

patched = debias.wrap(model, X_train)
patched_mirror = debias.wrap(mirror, -X_train)
after = abs(patched.predict(X_test) - patched_mirror.predict(-X_test))

print(f"XGBoost fitted on X and on -X, asked about {len(X_test)} unseen computers:")
for name, difference in (("as fitted", before), ("patched", after)):
    print(f"  {name:9}  {(difference > 0.01).sum():2} differ, by up to {difference.max():.2f}")
