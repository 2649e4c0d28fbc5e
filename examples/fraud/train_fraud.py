"""Fits a forest to generated records, and saves it beside this file."""

from pathlib import Path

import joblib
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

records, is_fraud = make_classification(2000, n_features=30, n_informative=8, weights=[0.9], random_state=0)
forest = RandomForestClassifier(100, random_state=0).fit(records, is_fraud)
joblib.dump(forest, Path(__file__).with_name("fraud.joblib"))
