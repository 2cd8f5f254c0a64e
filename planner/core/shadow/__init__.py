"""Shadow mode: each request goes out as it came, and the loop runs on the side."""
