"""Every module here is loaded, and registers its workloads with `bench.framework.workload`."""
