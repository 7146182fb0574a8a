"""gensim's calls, with its arguments and results."""


class GensimCalls:
    """The part of `Index` that stands in for gensim's `KeyedVectors`."""
