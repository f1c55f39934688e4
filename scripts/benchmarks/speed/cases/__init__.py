"""The benchmark cases.

Each case yields the rows of one table, and ratios are relative to its first row. A case's docstring is printed above
its table and in `--help`, so it must fit on one line.
"""
