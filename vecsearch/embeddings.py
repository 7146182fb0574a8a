"""What a file of vectors holds, and what an index is made of."""

from dataclasses import dataclass, field

from vecsearch.arrays import Bytes, Ints
from vecsearch.store import Store
from vecsearch.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Words with their vectors, and whatever else their source knows about them."""

    vocabulary: Vocabulary
    store: Store
    name: str = "vectors"
    """What to call these vectors in output: the path or name that they were loaded by."""
    is_sample: bool = False
    counts: Ints | None = None
    """Each word's real count in its corpus. Never invented."""
    tokenizer: str | None = None
    """For a model's token table, its tokenizer in the JSON form of the `tokenizers` library."""
    attachments: dict[str, Bytes] = field(default_factory=dict)
    """What the user built on these vectors, such as an approximate index, by name. Saved whole."""
