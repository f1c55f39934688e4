"""The monitored proportions of each feature, such as its missing rate, and the checks that define them.

`catalog` declares the checks, and `index` lays out their proportions on one array axis.
"""
