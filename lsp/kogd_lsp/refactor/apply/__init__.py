"""Shows a refactor's changes as a diff, writes them all or none, and undoes them."""
