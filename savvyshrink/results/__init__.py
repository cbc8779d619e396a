"""What the user reads: results, summaries and comparisons."""
