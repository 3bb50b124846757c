//! From a pipeline file to a graph, keys and a schedule; the cache; executors. It knows no tensors.
