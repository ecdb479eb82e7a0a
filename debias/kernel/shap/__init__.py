"""Path-dependent SHAP values, for rows that may take both branches of a split."""
