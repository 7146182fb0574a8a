"""Files with one word and its vector after another: word2vec, GloVe and tables."""
