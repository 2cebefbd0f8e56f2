"""What balgap knows by name: hooks, the plugins that they find, and pinned weights."""
