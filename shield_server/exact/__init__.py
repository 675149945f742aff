"""Explicit models: their exact bounded safety, and the shield's own engine sampling them."""
