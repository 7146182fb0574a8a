"""The names of the weightings and poolings. The command line lists them without importing NumPy."""

WEIGHTINGS = ("auto", "stopword", "mean", "sum", "tfidf", "sif", "usif", "classes")
POOLINGS = ("mean", "mean+max")
