"""The suites for what users send that is neither a tensor nor text: pictures and records."""
