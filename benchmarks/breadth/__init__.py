"""Every public method and command, cold and warm, on a small and a large input, beside the best peer."""
