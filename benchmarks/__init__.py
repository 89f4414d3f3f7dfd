"""cnnsim beside its peers. Run ``python -m benchmarks [NAME ...]`` on an idle machine."""
