"""ResourceQuotas: who uses them, each replica's share, and what they would admit."""
