"""The page on which a user answers questions about detections and corrects masks, and its server."""
