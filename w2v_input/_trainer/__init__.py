"""Step 4: the state of training, its steps and its loop, on one machine or several."""
