"""The kinds of workload, for the file reader and the bridge alike.

`_table` has one entry for each kind, in the terms of `_kind`. `_describe` turns an object of any of
them into Workloads.
"""
