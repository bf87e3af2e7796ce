"""From a call to a running kernel: arguments, specialisation, the caches, and the choice of back end."""
