"""Pictures of a field."""
