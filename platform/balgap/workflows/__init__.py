"""One module for each use case, such as a run, a sweep or an evaluation."""
