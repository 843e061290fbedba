"""`train`: runs all steps, from a corpus to saved vectors, and resumes an interrupted run."""
