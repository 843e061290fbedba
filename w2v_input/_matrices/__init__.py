"""Step 3: samples the positive and the negative matrix from the word ids."""
