"""Translates between Plumb's recommendations and the objects of Katalyst's API."""
