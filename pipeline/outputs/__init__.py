"""Write, publish and read runs."""
