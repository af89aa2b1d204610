"""The only place that parses what users write, and says where it is wrong."""
