"""One module for each part of the console. A page gathers what its template shows."""
