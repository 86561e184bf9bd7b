"""Records every call, and ships the records to the control plane."""
