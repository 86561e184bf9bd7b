"""Where events come from: webhooks, and the streams and polls that the control plane keeps open."""
