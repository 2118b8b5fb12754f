"""The records on a board, and their tables of moves.

Where Hermes has the same table, field names are its column names. Times are Unix seconds.
"""
