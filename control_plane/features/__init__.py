"""What the control plane does. A feature imports only `state` and the features below it."""
