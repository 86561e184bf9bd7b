"""The pages that end users see, which are served apart from the operators' console."""
