"""Flow mathematics, apart from any network or file.

Time runs from noise at 0 to data at 1, and each token of a plan has its own.
Plans have shape (batch, tokens, dim) and times have shape (batch, tokens, 1).
"""
