"""`plumb backtest`: replays past usage through the recommender and the updater."""
