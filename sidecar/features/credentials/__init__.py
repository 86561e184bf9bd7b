"""Gets a call the credential that a push could not: a renewed one, or its end user's own."""
