"""Cache what each file contributes, so that a run reads only the files that are new."""
