"""Text -> vectors: words, their weights and the pooling kernel."""
