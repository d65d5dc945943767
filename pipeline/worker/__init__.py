"""The code that runs in a worker process: reading, annotating, fault isolation and supervision."""
