"""Tables, which DuckDB reads: CSV, TSV, Parquet and data frames.

No name, path or cell of a user's is ever pasted into a query. Columns are read by position, names are quoted, and the
rest is bound.
"""
