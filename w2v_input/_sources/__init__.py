"""The three on-disk sources, for data larger than memory. Only `for_keras` imports TensorFlow."""
