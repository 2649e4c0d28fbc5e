"""The program that runs a Python model for the server. The binary holds its source, so nothing is installed.

It needs Python 3.9 and NumPy. Nothing imports NumPy before `loading` does, so that its absence can be reported.
"""
