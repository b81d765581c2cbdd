"""Publishing runs, keeping them, and opening them again."""
