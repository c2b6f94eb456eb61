"""What each command does, with files in and files out, callable from Python."""
