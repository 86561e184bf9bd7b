"""What a caller gets of a result: the output filter, the gate that fits it to a model, pages and batches."""
