"""The presets, sweeps and public tasks that come with balgap, as TOML files."""
