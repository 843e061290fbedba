"""The peer, as a process of its own: gensim_skip_gram.py CORPUS VECTORS.bin WORKERS SEED."""

import sys

from gensim.models import Word2Vec

if __name__ == "__main__":
    corpus, vectors, workers, seed = sys.argv[1:]
    model = Word2Vec(corpus_file=corpus, sg=1, workers=int(workers), seed=int(seed))
    model.wv.save_word2vec_format(vectors, binary=True)
