"""Compiling a checked program to Python closures."""
