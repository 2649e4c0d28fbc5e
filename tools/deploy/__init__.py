"""Tests the files in `deploy/` with the real programs that read them, all on loopback."""
