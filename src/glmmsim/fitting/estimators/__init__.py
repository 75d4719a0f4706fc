"""What each method maximises, and the status that it ends with."""
