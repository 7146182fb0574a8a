"""One index over many machines. `index` lays out the tasks, `cluster` hands them to Dask, and the rest runs in them."""
