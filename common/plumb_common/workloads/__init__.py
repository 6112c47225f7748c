"""How each kind of controller makes and replaces pods. No other deciding code asks for a kind."""
