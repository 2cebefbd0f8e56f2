"""The built-in methods, one folder for each kind. A folder's `__init__` describes them; the modules implement them."""
