"""Starting and stopping a server: one partition, several on one machine, or a node of a cluster."""
