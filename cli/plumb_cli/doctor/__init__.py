"""`plumb doctor`: finds what is broken, and says how to mend it."""
