"""SHAP values, and the explanation of one row."""
