"""What outlives the process: one document, kept in SQLite and, for several hosts, in etcd."""
