"""A process that has our modules loaded, and forks to do the work of one that has not.

Loading them takes longer than most commands do. The standby only saves time: whoever does not reach it does the
same work by itself.
"""
