"""Files <-> embeddings. `sources` picks the reader, and `saved` and `export` write."""

from vecsearch.formats.saved import save as save
