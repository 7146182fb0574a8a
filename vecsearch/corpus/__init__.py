"""Text -> word vectors: context counts, their weightings and SVD, word2vec and fastText."""
