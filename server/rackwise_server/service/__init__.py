"""The one writer, with the clock, the threads and the watchers."""
