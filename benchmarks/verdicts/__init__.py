"""Is the verdict right? Fresh runs, each judged against a third split that attnscope never sees."""
