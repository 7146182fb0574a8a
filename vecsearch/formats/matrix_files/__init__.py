"""Files that hold a matrix of vectors, and perhaps their ids. `kinds` names the format, and `reading` reads it."""

from vecsearch.formats.matrix_files.reading import read as read
