"""Step 2: counts the tokens, and rewrites the corpus as word ids."""
