"""`plumb explain`: how each number came about, and what happens to each pod next."""
