"""MLflow: the store, writing and reading runs, the model registry, the UI and the pyfunc flavor."""
