"""Each operator's options, and the plan that the core makes of them. Nothing here needs torch."""
