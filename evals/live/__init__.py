"""A synthetic freight task that a model works live, in a small window."""
