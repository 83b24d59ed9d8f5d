"""The statistics, the answers and the recommendation, as data for the views to show."""
