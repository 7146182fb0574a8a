"""What any part needs from the process: threads, locks, compiled kernels, arrays and files."""
