"""From what a Dataset says to the stages of tasks that compute it."""
