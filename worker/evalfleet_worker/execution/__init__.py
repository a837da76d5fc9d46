"""What surrounds a call of a user's function: when it may start, how long it took, and the processes it started."""
