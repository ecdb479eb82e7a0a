"""The tables that the walk and the sweep share, and the ranks that they compare."""
