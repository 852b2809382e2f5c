"""Takes a change from request to commit, and tells the workers how things stand."""
