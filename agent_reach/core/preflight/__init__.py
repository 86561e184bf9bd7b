"""What can be known of a call before it is made. The pipeline, `reach.dry_run`, explain and replay all ask here."""
