"""From a plan to a table of calls: stages of tasks, row fusion, and the arena's layout."""
