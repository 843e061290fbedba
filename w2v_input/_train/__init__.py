"""`train`: resolves the options, stages, fits and saves, and resumes an interrupted run."""
