"""Measures a machine on the stand-ins, and writes the tables and the plot of docs/performance.md."""
