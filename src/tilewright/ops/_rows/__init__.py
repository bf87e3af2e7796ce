"""The operators that memory bounds: each reads its rows about once, and does little with them."""
