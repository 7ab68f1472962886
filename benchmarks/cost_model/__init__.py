"""Times many schedules on a GPU, and fits the cost model's constants to those times."""
