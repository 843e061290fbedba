"""The tf.data inputs and `Word2Vec`, against Python generators and a stock Keras model."""
