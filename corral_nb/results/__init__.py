"""Results of trials, their statistics, joins and exports."""
