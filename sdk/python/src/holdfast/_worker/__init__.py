"""Claims the calls of this process's functions, runs them, and sends their results."""
