"""The speed benchmark: generated data, the contenders, and the cases that time them."""
