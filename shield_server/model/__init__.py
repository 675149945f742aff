"""Networks and exact models. Nothing here trains or decides."""
