"""What `rgm init` does: survey a file's columns, give each a role, and write a config for them."""
