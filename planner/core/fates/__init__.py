"""What became of each line across a task's cuts. Reviews, the pages, `why` and the evaluation all read it from here."""
