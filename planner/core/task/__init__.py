"""What is remembered of a task between its calls."""
