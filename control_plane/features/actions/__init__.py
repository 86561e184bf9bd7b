"""Claims on actions, their stored outcomes and their audit records."""
