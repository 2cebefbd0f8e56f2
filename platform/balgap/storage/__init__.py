"""Files on disk: stage artifacts, commands' outputs, and balgap's own directories."""
