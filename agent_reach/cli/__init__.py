"""The `reach` command, and what only it uses. `main` lists the commands, and `commands` holds them."""
