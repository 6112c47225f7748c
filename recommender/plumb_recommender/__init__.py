"""vpa-recommender: turns usage into recommendations."""
