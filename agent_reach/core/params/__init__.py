"""What a catalog adds to the checking of parameters in `common.params`: cleaning rules, mappings, hints, variants."""
