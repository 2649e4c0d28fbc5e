"""Runs a Python model for the server. The binary holds this source, so nothing is installed.

It needs Python 3.9 and NumPy. Nothing imports NumPy before `loading` does, which can report its absence.
"""
