"""One run of a task: prepare it, execute it, collect its work, check that, and settle how it ended."""
