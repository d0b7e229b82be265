"""Lending the terminal to a foreground command, and taking it back."""
