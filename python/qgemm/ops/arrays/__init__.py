"""Epilogues that see whole arrays, and so can slice, reshape and reduce them."""
