"""Weighing candidates by their held-out predictions, and making one `Stack` of them."""
