"""Which nodes a pod may use, whatever room they have."""
