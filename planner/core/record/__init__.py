"""With `record=True`, every request that goes out is stored."""
