"""From a config to records: the plan, the workers, the study folder and its views."""
