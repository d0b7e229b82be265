"""The calls that differ between operating systems. Any process uses them."""
