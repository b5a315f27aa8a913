"""The journal, in memory, SQLite or etcd."""
