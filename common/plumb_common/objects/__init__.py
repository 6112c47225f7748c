"""Small typed records of API objects, and the decoders that make them."""
