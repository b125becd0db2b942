"""Algorithm 1 written literally, and the benchmark that times s3t against it."""
