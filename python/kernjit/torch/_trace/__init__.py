"""Warm-up by tracing: a model runs on tensors with no memory, and its calls of kernjit become a workload."""
