"""Checks that the source keeps the layout of order.toml. It needs only the standard library."""
