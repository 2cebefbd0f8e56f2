"""The leaderboard, and its tables, charts and HTML report."""
