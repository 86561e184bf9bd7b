"""From a GraphQL schema, and perhaps its operations, to a draft catalog."""
