"""The journal of workflows and rollbacks, and the notes of what each run has done."""
