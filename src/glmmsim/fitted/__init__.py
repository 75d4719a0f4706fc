"""One user's fit, and the questions that follow it."""
