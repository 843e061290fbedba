"""Files or token lists in, a vocabulary and a stream of word ids out."""
