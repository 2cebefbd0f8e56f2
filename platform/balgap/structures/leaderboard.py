"""A row of a leaderboard, as the Python API returns it."""

type LeaderboardRecord = dict[str, str | float | bool]
"""One stack, by the column names of the leaderboard's CSV file."""
