"""The stages that refuse a call which policy allows, and the dry run."""
