"""Turn paths into batches of checked points."""
