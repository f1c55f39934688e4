# The least that a monitor needs. Every column except the timestamp is monitored.
defaults: defaults.yaml
name: orders
source: {table: shop.orders}
timestamp: ordered_at
reference: {start: 2025-01-01, end: 2025-03-01}
