"""What enforcing would have saved in a task that ran in shadow mode, and what the agent would have lacked."""
