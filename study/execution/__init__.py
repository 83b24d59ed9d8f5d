"""From a config to records: the plan, the scheduler and the workers."""
