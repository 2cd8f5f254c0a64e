"""Review by a person, between deciding a cut and logging it."""
