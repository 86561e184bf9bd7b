"""`reach check`: one capability put through the real pipeline before it is launched."""
