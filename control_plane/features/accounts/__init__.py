"""Connected accounts: asking for consent, handing a user's token to a sidecar, listing and disconnecting."""
