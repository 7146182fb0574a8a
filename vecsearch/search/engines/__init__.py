"""The exact engines. Each finds the pairs that could be in a result, and says what that would cost."""
