"""What `tools/run` does. It runs before anything is installed, so it needs only the standard library."""
