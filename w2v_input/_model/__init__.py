"""The Keras face of training: `Word2Vec`, its files and its callbacks."""
