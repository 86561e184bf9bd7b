"""Parameters: cleaning, defaults, validation, and hiding the secret ones."""
