"""What an index is made of: vectors, and the ids or words that name them."""
