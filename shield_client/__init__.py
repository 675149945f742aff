"""The Dreamshield client: wrappers and the shield interface. It needs no torch."""
