"""A journal that replicas share through etcd.

From the bottom up: `client` talks to the members; `frames` and `layout` are the format; `reader`
reads it; `stores` makes and copies stores; `term` and `checkpoints` are the writer's work; and
`replica` is the journal, which follows until it can lead.
"""
