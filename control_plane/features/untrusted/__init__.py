"""What each run has received, for all the sidecars of an agent with `after_untrusted`."""
