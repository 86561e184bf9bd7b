"""Who end users are: their issuers' keys, their tokens, and delegations for work that outlives a token."""
