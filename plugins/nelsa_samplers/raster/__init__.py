"""Autoregressive networks that draw the sites row by row."""
