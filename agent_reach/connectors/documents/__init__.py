"""The `documents` connector: finds passages in a folder of Markdown, text, HTML, PDF and Word files."""
