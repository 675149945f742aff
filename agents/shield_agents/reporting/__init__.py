"""The HTML report: gathering its evidence, drawing it, and the page."""
