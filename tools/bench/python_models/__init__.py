"""Python functions and pipelines, on every server that can run them."""
