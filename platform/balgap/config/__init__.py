"""What a user requests, and its resolution into plugins and options."""
