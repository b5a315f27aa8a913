"""The scheduling loop, and the queue of workloads that wait for it."""
