"""Exported text models, against their own libraries and through stock clients."""
