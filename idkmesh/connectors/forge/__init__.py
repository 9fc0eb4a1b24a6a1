"""What all forge drivers share: the protocols in `protocol`, the connection's keys, and git and LFS transfers."""
